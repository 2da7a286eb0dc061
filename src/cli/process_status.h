/* What /proc says of a process. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct process_status {
    char name[64]; /* any bytes */
    char state;    /* as ps(1) shows it */
    pid_t parent;
};

/* Returns false if the process has gone. */
bool process_status_read(pid_t pid, struct process_status *status);

/* Returns how many bytes of /proc/PID/NAME it has read, and ends them with a zero. */
size_t process_file_read(pid_t pid, const char *name, char *text, size_t size);
