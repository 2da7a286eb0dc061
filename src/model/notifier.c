#include "model/notifier.h"

#include "base/clock.h"

void notifier_fire(struct notifier *notifier, struct model_cq *cq)
{
    notifier->arming = ARMED_FOR_NOTHING;
    notifier->held_back = 0;
    cq->host->stop_cq_timer(cq);
    cq->host->cq_event(cq);
}

void notifier_count_entry(struct notifier *notifier, struct model_cq *cq)
{
    if (++notifier->held_back >= notifier->count || notifier->period_us == 0)
        notifier_fire(notifier, cq);
    else if (notifier->held_back == 1)
        cq->host->start_cq_timer(cq, notifier->period_us * MICROSECOND);
}
