#include "model/native/native.h"

#include <errno.h>

#include "model/driver.h"
#include "model/notifier.h"

enum { MAX_CQE = (1 << 22) - 1, MAX_WR = 1 << 15, MAX_SGE = 32, MAX_INLINE = 1024 };

struct native_cqe {
    alignas(CACHE_LINE) struct ibv_wc wc;
    uint32_t index; /* of the WQE */
    bool is_send;
};

struct native_cq {
    struct model_cq base;
    uint32_t produced, consumed;
    bool overrun;
    struct notifier notifier;
};

static struct native_cq *native_cq_of(struct model_cq *cq)
{
    return CONTAINER_OF(cq, struct native_cq, base);
}

/* `entries` is one less than the number of slots, so it serves as their mask. */
static struct native_cqe *entry_at(const struct model_cq *cq, uint32_t position)
{
    return (struct native_cqe *)cq->ring.memory + (position & cq->entries);
}

/* Frees the entry's WQE, and for a send the unsignaled ones before it. */
static void retire(const struct model_cq *cq, const struct native_cqe *entry)
{
    struct model_qp *qp = cq->qps[qpn_local(entry->wc.qp_num)];
    if (entry->is_send)
        qp->send_queue->retired = entry->index + 1;
    else
        recv_queue_retire(qp->recv_queue, entry->index);
}

/* Returns whether there is room now. */
static COLD bool handle_overrun(struct native_cq *cq, const struct completion *completion)
{
    if (cq->base.ignore_overrun) {
        retire(&cq->base, entry_at(&cq->base, cq->consumed++));
        return true;
    }
    if (!cq->overrun)
        cq->base.host->cq_error(&cq->base);
    cq->overrun = true;
    cq->base.host->doom_qp(completion->qp);
    if (!completion->is_send && completion->qp->recv_queue->shared)
        recv_queue_retire(completion->qp->recv_queue, completion->index);
    return false;
}

static void native_complete(struct model_cq *base, const struct completion *completion)
{
    struct native_cq *cq = native_cq_of(base);
    if (UNLIKELY(cq->overrun || cq->produced - cq->consumed == base->entries) &&
        !handle_overrun(cq, completion))
        return;
    *entry_at(base, cq->produced++) = (struct native_cqe){
        .wc.wr_id = completion->cookie,
        .wc.status = completion->status,
        .wc.opcode = completion->opcode,
        .wc.byte_len = completion->length,
        .wc.imm_data = completion->immediate,
        .wc.qp_num = completion->qp->qpn,
        .wc.src_qp = completion->source_qpn,
        .wc.wc_flags = completion->flags,
        .wc.slid = completion->slid,
        .wc.sl = completion->sl,
        .index = completion->index,
        .is_send = completion->is_send,
    };
    notifier_on_entry(&cq->notifier, base, completion);
}

static void native_cq_timer(struct model_cq *cq)
{
    notifier_fire(&native_cq_of(cq)->notifier, cq);
}

static int native_cq_resize(struct model_cq *base, int entries)
{
    struct native_cq *cq = native_cq_of(base);
    if (entries < 1 || entries > MAX_CQE || (uint32_t)entries < cq->produced - cq->consumed)
        return -EINVAL;
    struct model_cq old = *base;
    uint32_t slots = round_up_pow2((uint32_t)entries + 1);
    int error = base->host->allocate(base, slots * sizeof(struct native_cqe), &base->ring);
    if (error)
        return error;
    base->entries = slots - 1;
    for (uint32_t at = cq->consumed; at != cq->produced; at++)
        *entry_at(base, at) = *entry_at(&old, at);
    base->host->free(base, &old.ring);
    return 0;
}

static void native_cq_destroy(struct model_cq *cq)
{
    cq->host->free(cq, &cq->ring);
}

static int native_cq_moderate(struct model_cq *cq, uint16_t count, uint16_t period_us)
{
    native_cq_of(cq)->notifier.count = count;
    native_cq_of(cq)->notifier.period_us = period_us;
    return 0;
}

static int native_cq_poll(struct model_cq *base, int count, struct ibv_wc *wc)
{
    struct native_cq *cq = native_cq_of(base);
    int polled = 0;
    for (; polled < count && cq->consumed != cq->produced; polled++) {
        const struct native_cqe *entry = entry_at(base, cq->consumed++);
        retire(base, entry);
        if (LIKELY(entry->wc.status == IBV_WC_SUCCESS)) {
            wc[polled] = entry->wc;
        } else {
            /* As on hardware, the other fields keep whatever the caller had there. */
            wc[polled].wr_id = entry->wc.wr_id;
            wc[polled].status = entry->wc.status;
            wc[polled].qp_num = entry->wc.qp_num;
            wc[polled].vendor_err = entry->wc.vendor_err;
        }
    }
    return UNLIKELY(cq->overrun) && polled == 0 && count > 0 ? -EOVERFLOW : polled;
}

static void native_cq_arm(struct model_cq *cq, bool solicited_only)
{
    notifier_arm(&native_cq_of(cq)->notifier, solicited_only);
}

static void remove_entries_of(struct model_cq *base, uint32_t qpn)
{
    struct native_cq *cq = native_cq_of(base);
    uint32_t kept = cq->consumed;
    for (uint32_t at = cq->consumed; at != cq->produced; at++) {
        const struct native_cqe *entry = entry_at(base, at);
        if (entry->wc.qp_num == qpn)
            retire(base, entry);
        else
            *entry_at(base, kept++) = *entry;
    }
    cq->produced = kept;
}

static void native_qp_clean(struct model_qp *qp)
{
    remove_entries_of(qp->send_cq, qp->qpn);
    if (qp->recv_cq != qp->send_cq)
        remove_entries_of(qp->recv_cq, qp->qpn);
}

/* Depths are granted as asked: more would hide a program that posts more than it asked for. */
static int native_qp_grant(struct ibv_qp_init_attr *request)
{
    struct ibv_qp_cap *cap = &request->cap;
    if (cap->max_send_wr > MAX_WR || cap->max_recv_wr > MAX_WR || cap->max_send_sge > MAX_SGE ||
        cap->max_recv_sge > MAX_SGE || cap->max_inline_data > MAX_INLINE)
        return -EINVAL;
    cap->max_send_sge = max_u32(cap->max_send_sge, 1);
    if (!request->srq)
        cap->max_recv_sge = max_u32(cap->max_recv_sge, 1);
    return 0;
}

static int post_one_send(struct model_qp *qp, const struct ibv_send_wr *wr)
{
    struct work_queue *queue = qp->send_queue;
    unsigned flags = wqe_flags(qp, wr);
    if (UNLIKELY(qp->state < IBV_QPS_RTS || !qp_has_opcode(qp, wr->opcode) ||
                 (uint32_t)wr->num_sge > queue->max_sge ||
                 (qp->type == IBV_QPT_UD && !wr->wr.ud.ah)))
        return -EINVAL;
    if ((flags & IBV_SEND_INLINE) &&
        sge_list_length(wr->sg_list, (uint32_t)wr->num_sge) > queue->max_inline)
        return -EINVAL;
    if (UNLIKELY(work_queue_is_full(queue)))
        return -ENOMEM;
    send_queue_append(queue, wr, wr->wr_id, flags, qp->type);
    return 0;
}

static int native_post_send(struct model_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    return POST_CHAIN(post_one_send, qp, wr, bad);
}

static int post_one_recv(struct work_queue *queue, const struct ibv_recv_wr *wr)
{
    if (UNLIKELY((uint32_t)wr->num_sge > queue->max_sge))
        return -EINVAL;
    if (UNLIKELY(work_queue_is_full(queue)))
        return -ENOMEM;
    recv_queue_append(queue, wr, wr->wr_id);
    return 0;
}

static int native_post_srq_recv(struct work_queue *queue, struct ibv_recv_wr *wr,
                                struct ibv_recv_wr **bad)
{
    return POST_CHAIN(post_one_recv, queue, wr, bad);
}

static int native_post_recv(struct model_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    if (UNLIKELY(qp->state == IBV_QPS_RESET || qp->recv_queue->shared)) {
        *bad = wr;
        return -EINVAL;
    }
    return POST_CHAIN(post_one_recv, qp->recv_queue, wr, bad);
}

const struct model native_model = {
    .name = "native",
    .profile.node_type = IBV_NODE_CA,
    .profile.transport = IBV_TRANSPORT_IB,
    .profile.ethernet = true,
    .profile.device =
        {
            .fw_ver = ANYVERBS_VERSION,
            /* A locally administered OUI: programs pick features by real adapters' ids. */
            .vendor_id = 0x026176,
            .vendor_part_id = 1,
            .hw_ver = 1,
            .device_cap_flags = IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
                                IBV_DEVICE_CURR_QP_STATE_MOD,
            .max_qp = QPS_PER_MEMBER,
            .max_qp_wr = MAX_WR,
            .max_sge = MAX_SGE,
            .max_sge_rd = MAX_SGE,
            .max_cq = 1 << 16,
            .max_cqe = MAX_CQE,
            .max_mr = KEY_SLOTS,
            .max_pd = 1 << 16,
            .max_qp_rd_atom = 16,
            .max_qp_init_rd_atom = 16,
            .atomic_cap = IBV_ATOMIC_HCA,
            .max_ah = 1 << 20,
            .max_srq = 1 << 15,
            .max_srq_wr = MAX_WR,
            .max_srq_sge = MAX_SGE,
        },
    .profile.opcodes = BIT_FOR(IBV_WR_SEND) | BIT_FOR(IBV_WR_SEND_WITH_IMM) |
                       BIT_FOR(IBV_WR_RDMA_WRITE) | BIT_FOR(IBV_WR_RDMA_WRITE_WITH_IMM) |
                       BIT_FOR(IBV_WR_RDMA_READ) | BIT_FOR(IBV_WR_ATOMIC_CMP_AND_SWP) |
                       BIT_FOR(IBV_WR_ATOMIC_FETCH_AND_ADD),
    .profile.cq_flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN,
    .cq_bytes = sizeof(struct native_cq),
    .qp_bytes = sizeof(struct model_qp),

    .complete = native_complete,
    .cq_timer = native_cq_timer,
    .cq_create = native_cq_resize,
    .cq_destroy = native_cq_destroy,
    .cq_resize = native_cq_resize,
    .cq_moderate = native_cq_moderate,
    .cq_poll = native_cq_poll,
    .cq_arm = native_cq_arm,
    .qp_grant = native_qp_grant,
    .post_send = native_post_send,
    .post_recv = native_post_recv,
    .post_srq_recv = native_post_srq_recv,
    .qp_flush = flush_by_device,
    .qp_clean = native_qp_clean,
};
