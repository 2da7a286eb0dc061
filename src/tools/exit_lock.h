/* Programs call exit() from signal handlers, so an exit handler may find a lock held by its own
 * thread. */
#pragma once

#include "base/clock.h"
#include "base/lock.h"

/* Gives up after a second. */
static inline bool lock_acquire_at_exit(struct lock *lock)
{
    uint64_t deadline = clock_now() + SECOND;
    /* Acquire [lock], pairs with lock_release(). Not lock_try(): waiters may be stuck too. */
    for (unsigned attempt = 0; atomic_exchange_explicit(&lock->held, true, memory_order_acquire);
         attempt++) {
        if (clock_now() > deadline)
            return false;
        back_off(attempt);
    }
    return true;
}
