/* Allocates queues and rings in the published memory, behind its fixed tables. Not thread-safe. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { ARENA_SIZE_CLASSES = 32 };

struct block {
    void *memory;
    uint64_t offset; /* in the published memory */
    size_t bytes;
};

struct block_stack {
    struct block *blocks;
    size_t count, capacity;
};

struct arena {
    int fd;
    uint64_t end;
    struct block_stack slabs;
    struct size_class {
        struct block uncut;
        size_t cut_count;
        struct block_stack free;
    } classes[ARENA_SIZE_CLASSES];
};

/* Borrows `fd`, of which the first `used` bytes are taken. */
void arena_init(struct arena *arena, int fd, uint64_t used);
void arena_destroy(struct arena *arena);

/* Gives zeroed memory, aligned to a cache line or, from a page up, to a page. Pages become
 * resident only when they are used. Returns 0 or -errno. */
int arena_allocate(struct arena *arena, size_t bytes, struct block *block);

/* Accepts a zeroed block, and leaves one. */
void arena_free(struct arena *arena, struct block *block);
