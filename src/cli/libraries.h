/* The libraries that a program must preload, and where they are. */
#pragma once

#include <limits.h>
#include <stddef.h>

#define VERBS_LIBRARY "libibverbs.so.1"

/* File names, each after the libraries that it needs. */
extern const char *const library_names[];
extern const size_t library_count;

struct libraries {
    char directory[PATH_MAX - NAME_MAX - 1];
};

struct library_path {
    char text[PATH_MAX];
};

struct library_path library_path(const struct libraries *libraries, const char *name);

/* These return 0, or -errno after saying why. */

/* Looks beside the executable, so that an installation can be moved. */
int libraries_find(struct libraries *libraries);

/* LD_PRELOAD has no quoting. If the directory's name would need it, replaces that name with a
 * symlink in a fabric directory. */
int libraries_make_preloadable(struct libraries *libraries, const char *fabric);
