/* The functions of anyverbs.h, as libibverbs hands them to the link library. */
#pragma once

#include "anyverbs.h"

/* A program may bring the link library of another installation, so this only ever grows at its end.
 * Each function returns 0 or -errno. */
struct extension_operations {
    size_t size;
    int (*arm_cq)(struct ibv_cq *cq, int solicited_only, int *missed);
    int (*set_cq_callback)(struct ibv_cq *cq, anyverbs_cq_callback *callback, void *argument);
    int (*view_cq)(struct ibv_cq *cq, struct anyverbs_cq_view *view, size_t size);
};

extern const struct extension_operations extension_operations;
