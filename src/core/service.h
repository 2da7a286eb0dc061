/* The service thread: it answers other members, and does the work that the application leaves. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

struct adapter;

struct service {
    pthread_t thread;
    int kick_fd;
    atomic_bool stopping;
};

/* Returns 0 or -errno. */
int service_start(struct adapter *adapter);
void service_stop(struct service *service);

/* Makes it look at every engine now. */
void service_kick(struct service *service);
