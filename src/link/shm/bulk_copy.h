/* Copying long fragments into a ring.
 *
 * Between cores that share a cache, ordinary stores are about twice as fast as going through
 * memory. Between cores that do not, each line must be fetched back from the consumer first, and
 * stores that bypass the cache are faster. Threads and virtual CPUs move, so a lane keeps timing
 * both. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Below this, timing and fencing cost more than bypassing gains. */
enum { LEAST_BULK_COPY = 8 << 10 };

struct bulk_copier {
    uint32_t fragments;
    uint32_t nanoseconds[2]; /* for 32 KiB, by whether it bypassed the cache */
};

/* `to` is aligned to a cache line. */
void bulk_copy(struct bulk_copier *copier, void *to, const void *from, uint32_t length);
