/* As pthread_once(), for a step that can fail. One that failed for want of memory, descriptors or
 * disk is tried again at the next call; any other result stands. */
#pragma once

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <unistd.h>

struct once {
    atomic_bool done;
    int result;
    _Atomic pid_t
        runner; /* a process, so that a fork child does not wait for its parent's thread */
};

static inline bool once_may_retry(int error)
{
    return error == -ENOMEM || error == -EAGAIN || error == -EMFILE || error == -ENFILE ||
           error == -ENOBUFS || error == -ENOSPC || error == -EDQUOT || error == -ENOLCK;
}

/* `step` returns -errno or anything else, and so does this. */
static inline int once_run(struct once *once, int (*step)(void))
{
    if (once->done)
        return once->result;
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    for (pid_t self = getpid(); atomic_exchange(&once->runner, self) == self;)
        usleep(100);
    if (!once->done) {
        once->result = step();
        once->done = !once_may_retry(once->result);
    }
    int result = once->result;
    once->runner = 0;
    pthread_setcancelstate(cancel_state, NULL);
    return result;
}
