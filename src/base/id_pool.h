/* Hands out the numbers below a limit, and rests a returned one for a while, so that whatever
 * still names it finds nothing. */
#pragma once

#include <stdint.h>

struct id_pool {
    uint32_t limit;
    uint32_t fresh;     /* the first number never handed out */
    uint32_t *returned; /* a queue of `limit` places */
    uint32_t oldest, returned_count;
};

/* Returns 0 or -ENOMEM. */
int id_pool_init(struct id_pool *pool, uint32_t limit);
void id_pool_destroy(struct id_pool *pool);

/* Returns a number, or -ENOMEM when all are out. */
int id_pool_take(struct id_pool *pool);
void id_pool_return(struct id_pool *pool, uint32_t id);

static inline uint32_t id_pool_available(const struct id_pool *pool)
{
    return pool->limit - pool->fresh + pool->returned_count;
}
