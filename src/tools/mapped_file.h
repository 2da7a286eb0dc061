/* Files of the fabric directory that tools share as memory. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

/* Grows the file to `bytes` first, so that a full disk is an error and not a signal later. Returns
 * NULL with errno set. */
static inline void *file_map(int file, size_t bytes)
{
    int error = posix_fallocate(file, 0, (off_t)bytes);
    if (error) {
        errno = error;
        return NULL;
    }
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    return memory == MAP_FAILED ? NULL : memory;
}
