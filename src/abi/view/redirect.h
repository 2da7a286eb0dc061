/* Which paths belong to the view, and where they really are. */
#pragma once

#include <alloca.h>
#include <limits.h>
#include <stdbool.h>

/* One more than the kernel takes, so that a path which had to be cut fails with ENAMETOOLONG. */
enum { REDIRECTED_PATH_SIZE = PATH_MAX + 1 };

/* Makes no call. Takes NULL too, which programs pass to probe for a system call. */
bool view_covers(const char *path);

/* Returns `buffer` with the path inside the tree, or `path` if there is no tree. Keeps errno. */
const char *view_redirect(const char *path, char buffer[REDIRECTED_PATH_SIZE]);

/* Other paths must not pay for the buffer: the caller may be on a small stack. */
#define REDIRECT(path)                                                                             \
    do {                                                                                           \
        if (view_covers(path)) {                                                                   \
            char *buffer = alloca(REDIRECTED_PATH_SIZE);                                           \
            (path) = view_redirect(path, buffer);                                                  \
        }                                                                                          \
    } while (0)
