#include "cli/process_status.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

size_t process_file_read(pid_t pid, const char *name, char *text, size_t size)
{
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    FILE *file = fopen(path, "re");
    size_t length = file ? fread(text, 1, size - 1, file) : 0;
    if (file)
        (void)fclose(file);
    text[length] = '\0';
    return length;
}

bool process_status_read(pid_t pid, struct process_status *status)
{
    /* "PID (NAME) STATE PARENT ...", in which the name may hold brackets too. */
    char text[256];
    process_file_read(pid, "stat", text, sizeof text);
    const char *name = strchr(text, '(');
    const char *end = strrchr(text, ')');
    if (!name || !end || strlen(end) < sizeof ") S 1" - 1)
        return false;
    (void)snprintf(status->name, sizeof status->name, "%.*s", (int)(end - name - 1), name + 1);
    status->state = end[2];
    status->parent = (pid_t)strtol(end + 3, NULL, 10);
    return true;
}
