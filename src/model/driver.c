#include "model/driver.h"

struct completion send_completion(struct model_qp *qp, uint32_t position, enum ibv_wc_status status)
{
    static const uint8_t completion_opcodes[] = {
        [IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
        [IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
        [IBV_WR_SEND] = IBV_WC_SEND,
        [IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
        [IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
        [IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
        [IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
    };
    const struct send_wqe *wqe = send_wqe_at(qp->send_queue, position);
    return (struct completion){
        .qp = qp,
        .cookie = wqe->cookie,
        .index = position,
        .is_send = true,
        .status = (uint8_t)status,
        .fault = status == wqe->status ? wqe->fault : ACCESS_GRANTED,
        .opcode = completion_opcodes[wqe->opcode],
        .flags = opcode_has_immediate(wqe->opcode) ? IBV_WC_WITH_IMM : 0,
        .length = wqe->length,
    };
}

void flush_by_device(struct model_qp *qp)
{
    struct work_queue *sends = qp->send_queue, *receives = qp->recv_queue;
    while (sends->finished != sends->posted) {
        struct completion flush = send_completion(qp, sends->finished++, IBV_WC_WR_FLUSH_ERR);
        qp->model->complete(qp->send_cq, &flush);
    }
    if (qp->state != IBV_QPS_ERR || receives->shared)
        return;
    while (receives->finished != receives->posted) {
        uint32_t position = receives->finished++;
        struct completion flush = {
            .qp = qp,
            .cookie = recv_wqe_at(receives, position)->cookie,
            .index = position,
            .status = IBV_WC_WR_FLUSH_ERR,
            .opcode = IBV_WC_RECV,
        };
        qp->model->complete(qp->recv_cq, &flush);
    }
}
