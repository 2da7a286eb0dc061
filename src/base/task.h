/* What /proc says of a process or thread. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

#include "base/descriptor.h"

/* The letter that ps shows for the task whose directory is `name` in `parent`: 'X' if it has gone,
 * and 0 if we cannot tell. Raw calls, since callers may hold locks and must not be cancelled. */
static inline char task_state(int parent, const char *name)
{
    char path[NAME_MAX + sizeof "/stat"];
    char status[128] = "";
    (void)snprintf(path, sizeof path, "%s/stat", name);
    int fd = (int)syscall(SYS_openat, parent, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT || errno == ESRCH ? 'X' : 0;
    syscall(SYS_read, fd, status, sizeof status - 1);
    descriptor_close(&fd);
    /* The state follows the command's name, which may itself hold brackets. */
    const char *name_end = strrchr(status, ')');
    return (char)(name_end && name_end[1] ? name_end[2] : 0);
}
