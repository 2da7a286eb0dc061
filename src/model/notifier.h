/* When a device raises a completion event: one-shot arming, and moderation. */
#pragma once

#include "model/model.h"

enum arming { ARMED_FOR_NOTHING, ARMED_FOR_SOLICITED, ARMED_FOR_NEXT };

struct notifier {
    enum arming arming;
    uint16_t count, period_us; /* moderation is off unless both are set */
    uint32_t held_back;        /* entries since the one that would have fired */
};

/* Arming for the next entry is never downgraded. */
static inline void notifier_arm(struct notifier *notifier, bool solicited_only)
{
    if (!solicited_only)
        notifier->arming = ARMED_FOR_NEXT;
    else if (notifier->arming == ARMED_FOR_NOTHING)
        notifier->arming = ARMED_FOR_SOLICITED;
}

static inline void notifier_moderate(struct notifier *notifier, uint16_t count, uint16_t period_us)
{
    notifier->count = count;
    notifier->period_us = period_us;
}

static inline bool arming_is_met(enum arming arming, const struct completion *completion)
{
    return arming == ARMED_FOR_NEXT ||
           (arming == ARMED_FOR_SOLICITED &&
            (completion->solicited || completion->status != IBV_WC_SUCCESS));
}

/* Raises the event now; also what a moderating model's cq_timer() calls. */
void notifier_fire(struct notifier *notifier, struct model_cq *cq);

void notifier_count_entry(struct notifier *notifier, struct model_cq *cq);

/* Call after writing each entry. */
static inline void notifier_on_entry(struct notifier *notifier, struct model_cq *cq,
                                     const struct completion *completion)
{
    if (notifier->held_back > 0 || arming_is_met(notifier->arming, completion))
        notifier_count_entry(notifier, cq);
}
