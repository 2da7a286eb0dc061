/* Parts that several models' driver halves share. */
#pragma once

#include "model/model.h"

/* The opcodes that the specification allows on a QP type, of those that the model has. */
static inline bool qp_has_opcode(const struct model_qp *qp, unsigned opcode)
{
    const uint32_t sends = BIT_FOR(IBV_WR_SEND) | BIT_FOR(IBV_WR_SEND_WITH_IMM);
    const uint32_t writes = BIT_FOR(IBV_WR_RDMA_WRITE) | BIT_FOR(IBV_WR_RDMA_WRITE_WITH_IMM);
    uint32_t allowed = qp->model->profile.opcodes;
    if (qp->type != IBV_QPT_RC)
        allowed &= qp->type == IBV_QPT_UC ? sends | writes : sends;
    return opcode < 32 && (allowed & BIT_FOR(opcode));
}

/* The flags for a request's WQE. Data cannot come back inline, so the flag is ignored there. */
static inline unsigned wqe_flags(const struct model_qp *qp, const struct ibv_send_wr *wr)
{
    unsigned flags = wr->send_flags | (qp->signal_all ? IBV_SEND_SIGNALED : 0);
    return opcode_has_response(wr->opcode) ? flags & ~IBV_SEND_INLINE : flags;
}

/* Posts a chain with `post_one`, stopping at the first that fails. */
#define POST_CHAIN(post_one, target, wr, bad)                                                      \
    __extension__({                                                                                \
        int chain_error = 0;                                                                       \
        while ((wr) && !(chain_error = post_one(target, wr)))                                      \
            (wr) = (wr)->next;                                                                     \
        if (chain_error)                                                                           \
            *(bad) = (wr);                                                                         \
        chain_error;                                                                               \
    })

/* The completion of the send at `position`, which may be a flush. */
struct completion send_completion(struct model_qp *qp, uint32_t position,
                                  enum ibv_wc_status status);

/* A qp_flush() for adapters whose device writes the flush entries. */
void flush_by_device(struct model_qp *qp);
