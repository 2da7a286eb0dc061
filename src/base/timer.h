/* One-shot timers. Starting and stopping take constant time, and the owner supplies the clock. */
#pragma once

#include <stdint.h>

#include "base/list.h"

struct timer {
    struct list node;
    uint64_t deadline;
    void (*expired)(struct timer *timer);
};

struct timer_set {
    struct list running;
    uint64_t earliest; /* no later than the first deadline */
};

void timer_set_init(struct timer_set *set);
void timer_set_absorb(struct timer_set *set, struct timer_set *other);

/* Calls each timer that is due. One that is started meanwhile waits for the next call. */
void timer_set_run(struct timer_set *set, uint64_t now);

void timer_init(struct timer *timer, void (*expired)(struct timer *timer));
void timer_start(struct timer_set *set, struct timer *timer, uint64_t deadline);

static inline bool timer_is_running(const struct timer *timer)
{
    return list_is_linked(&timer->node);
}

static inline void timer_stop(struct timer *timer)
{
    if (timer_is_running(timer))
        list_remove(&timer->node);
}
