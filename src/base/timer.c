#include "base/timer.h"

#include "base/clock.h"
#include "base/util.h"

void timer_set_init(struct timer_set *set)
{
    list_init(&set->running);
    set->earliest = NEVER;
}

void timer_set_absorb(struct timer_set *set, struct timer_set *other)
{
    list_splice(&set->running, &other->running);
    set->earliest = min_u64(set->earliest, other->earliest);
    other->earliest = NEVER;
}

void timer_set_run(struct timer_set *set, uint64_t now)
{
    if (now < set->earliest)
        return;

    struct list due;
    list_init(&due);
    set->earliest = NEVER;
    LIST_FOR_EACH (node, &set->running) {
        uint64_t deadline = CONTAINER_OF(node, struct timer, node)->deadline;
        if (deadline <= now) {
            list_remove(node);
            list_append(&due, node);
        } else {
            set->earliest = min_u64(set->earliest, deadline);
        }
    }
    /* A callback may stop or restart any timer, including one that is still on `due`. */
    while (!list_is_empty(&due)) {
        struct timer *timer = CONTAINER_OF(due.next, struct timer, node);
        list_remove(&timer->node);
        timer->expired(timer);
    }
}

void timer_init(struct timer *timer, void (*expired)(struct timer *timer))
{
    list_init(&timer->node);
    timer->expired = expired;
}

void timer_start(struct timer_set *set, struct timer *timer, uint64_t deadline)
{
    list_remove(&timer->node);
    list_append(&set->running, &timer->node);
    timer->deadline = deadline;
    set->earliest = min_u64(set->earliest, deadline);
}
