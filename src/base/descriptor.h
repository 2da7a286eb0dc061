/* Descriptors that may be absent, which is written as -1. */
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

static inline void descriptor_close(int *fd)
{
    /* Not close(): that is a cancellation point, and callers may hold locks. */
    if (*fd >= 0)
        syscall(SYS_close, *fd);
    *fd = -1;
}

/* Moves a descriptor to a new owner. */
static inline int descriptor_take(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}
