/* What /proc says of a process or thread. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

#include "base/descriptor.h"

struct task_status {
    char name[64]; /* any bytes */
    char state;    /* the letter that ps shows: 'X' if it has gone, and 0 if we cannot tell */
    pid_t parent;
};

/* Of the task whose directory is `name` in `parent`. Raw calls, since callers may hold locks and
 * must not be cancelled. */
static inline struct task_status task_status(int parent, const char *name)
{
    char path[NAME_MAX + sizeof "/stat"];
    char text[256] = "";
    struct task_status status = {0};
    (void)snprintf(path, sizeof path, "%s/stat", name);
    int fd = (int)syscall(SYS_openat, parent, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return (struct task_status){.state = errno == ENOENT || errno == ESRCH ? 'X' : 0};
    syscall(SYS_read, fd, text, sizeof text - 1);
    descriptor_close(&fd);
    /* "PID (NAME) STATE PARENT ...", in which the name may hold brackets too. */
    const char *start = strchr(text, '(');
    const char *end = strrchr(text, ')');
    if (start && end && strlen(end) >= strlen(") S 1")) {
        (void)snprintf(status.name, sizeof status.name, "%.*s", (int)(end - start - 1), start + 1);
        status.state = end[2];
        status.parent = (pid_t)strtol(end + 3, NULL, 10);
    }
    return status;
}

static inline char task_state(int parent, const char *name)
{
    return task_status(parent, name).state;
}

static inline struct task_status process_status(pid_t pid)
{
    char directory[32];
    (void)snprintf(directory, sizeof directory, "/proc/%d", pid);
    return task_status(AT_FDCWD, directory);
}
