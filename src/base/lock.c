#include "base/lock.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

enum { YIELDS = 64, COURTESY_ATTEMPTS = BACK_OFF_SPINS + 1 };

void back_off(unsigned attempt)
{
    if (attempt < BACK_OFF_SPINS) {
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("yield");
#endif
    } else if (attempt < BACK_OFF_SPINS + YIELDS) {
        sched_yield();
    } else {
        /* Not nanosleep(): that is a cancellation point, and callers may hold locks. */
        struct timespec nap = clock_span(50 * MICROSECOND);
        syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &nap, NULL);
    }
}

void lock_acquire_contended(struct lock *lock)
{
    for (unsigned attempt = 0; attempt < COURTESY_ATTEMPTS; attempt++) {
        if (atomic_load_explicit(&lock->waiting, memory_order_relaxed) == 0)
            break;
        back_off(attempt);
    }
    atomic_fetch_add_explicit(&lock->waiting, 1, memory_order_relaxed);
    /* Acquire [lock], pairs with lock_release(). */
    for (unsigned attempt = 0; atomic_load_explicit(&lock->held, memory_order_relaxed) ||
                               atomic_exchange_explicit(&lock->held, true, memory_order_acquire);
         attempt++)
        back_off(attempt);
    atomic_fetch_sub_explicit(&lock->waiting, 1, memory_order_relaxed);
}
