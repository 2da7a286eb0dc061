/* Shared memory in a file of the fabric, which its maker keeps locked for as long as it lives. So
 * others can tell whether it is still there, and clear up after it. The mapping holds the lock. */
#pragma once

#include <limits.h>
#include <stddef.h>

struct owned_file {
    void *memory; /* zeroed at first */
    char path[PATH_MAX];
};

/* Its name starts with `prefix`. Returns 0 or -errno. */
int owned_file_create(struct owned_file *own, const char *fabric, const char *prefix, size_t bytes);

/* Maps another's. Returns NULL if `path` is NULL, or its maker has ended. */
void *owned_file_join(const char *path, size_t bytes);

/* Removes the files whose makers have ended, each after giving it to `rescue`, if there is one. */
void owned_files_sweep(const char *fabric, const char *prefix, void (*rescue)(int file));
