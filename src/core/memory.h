/* Protection domains and memory regions. */
#pragma once

#include "core/context.h"

struct pd {
    struct ibv_pd ibv;
    struct object object;
};

struct mr {
    struct ibv_mr ibv;
    struct object object;
    struct adapter *adapter;
};

static inline struct pd *pd_of(struct ibv_pd *pd)
{
    return CONTAINER_OF(pd, struct pd, ibv);
}

static inline struct mr *mr_of(struct ibv_mr *mr)
{
    return CONTAINER_OF(mr, struct mr, ibv);
}

/* Both return 0 or -errno, and are undone by object_destroy(). */
int pd_create(struct context *context, struct pd **pd);
int mr_create(struct pd *pd, void *address, size_t length, uint64_t iova, unsigned access,
              struct mr **mr);
