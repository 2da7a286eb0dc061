/* A hash of text (FNV-1a), for naming files after what they hold. Not for hostile input. */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

#define HASH_START UINT64_C(0xcbf29ce484222325)

/* Takes in the terminator too, so that a series of texts hashes by where each one ends. */
static inline uint64_t hash_text(uint64_t hash, const char *text)
{
    do
        hash = (hash ^ (uint8_t)*text) * UINT64_C(0x100000001b3);
    while (*text++);
    return hash;
}

/* Of a file's device and inode, and a salt. The high bits are the good ones. */
static inline uint64_t hash_file(const struct stat *file, uint64_t salt)
{
    return (file->st_ino + (file->st_dev << 32) + salt) * UINT64_C(0x9e3779b97f4a7c15);
}
