#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <unistd.h>

/* Returns whether all of the bytes were there. */
static inline bool read_at(int file, void *to, size_t size, uint64_t offset)
{
    return pread(file, to, size, (off_t)offset) == (ssize_t)size;
}
