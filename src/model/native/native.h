/* The entries of the native model. */
#pragma once

#include "model/model.h"

struct native_cqe {
    alignas(CACHE_LINE) struct ibv_wc wc;
    uint32_t index; /* of the WQE */
    uint16_t owner; /* qpn_local() of the QP whose queue that is */
    bool is_send;
    uint64_t timestamp;
};

_Static_assert(sizeof(struct native_cqe) == CACHE_LINE, "an entry is one cache line");
