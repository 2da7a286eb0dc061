/* The library's own threads. */
#pragma once

#include <pthread.h>
#include <signal.h>

/* The thread takes none of the application's signals. Returns 0 or -errno. */
static inline int thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                               void *argument)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error)
        pthread_setname_np(*thread, name);
    return -error;
}
