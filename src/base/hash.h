/* A hash of text (FNV-1a), for naming files after what they hold. Not for hostile input. */
#pragma once

#include <stdint.h>

#define HASH_START UINT64_C(0xcbf29ce484222325)

/* Takes in the terminator too, so that a series of texts hashes by where each one ends. */
static inline uint64_t hash_text(uint64_t hash, const char *text)
{
    do
        hash = (hash ^ (uint8_t)*text) * UINT64_C(0x100000001b3);
    while (*text++);
    return hash;
}
