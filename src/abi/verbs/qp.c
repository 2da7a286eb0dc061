/* Queue pairs and shared receive queues. */
#include "core/qp.h"

#include "abi/verbs/conventions.h"
#include "abi/verbs/operations.h"

EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    struct qp *qp;
    return AS_POINTER(qp_create(pd_of(pd), qp_init_attr, &qp), &qp->ibv);
}

EXPORT int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    return as_errno(qp_modify(qp_of(qp), attr, attr_mask));
}

EXPORT int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, UNUSED int attr_mask,
                        struct ibv_qp_init_attr *init_attr)
{
    return as_errno(qp_query(qp_of(qp), attr, init_attr));
}

/* Only a write's last word is sure to land after the rest. */
EXPORT int ibv_query_qp_data_in_order(UNUSED struct ibv_qp *qp, UNUSED enum ibv_wr_opcode op,
                                      UNUSED uint32_t flags)
{
    return 0;
}

EXPORT int ibv_destroy_qp(struct ibv_qp *qp)
{
    return as_errno(qp_destroy(qp_of(qp)));
}

EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
    struct srq *srq;
    return AS_POINTER(srq_create(pd_of(pd), srq_init_attr, &srq), &srq->ibv);
}

EXPORT int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask)
{
    return as_errno(srq_modify(srq_of(srq), srq_attr, srq_attr_mask));
}

EXPORT int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr)
{
    return as_errno(srq_query(srq_of(srq), srq_attr));
}

EXPORT int ibv_destroy_srq(struct ibv_srq *srq)
{
    return as_errno(srq_destroy(srq_of(srq)));
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
    return as_errno(qp_post_send(qp_of(qp), wr, bad_wr));
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    return as_errno(qp_post_recv(qp_of(qp), wr, bad_wr));
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    return as_errno(srq_post(srq_of(srq), wr, bad_wr));
}

void install_qp_operations(struct verbs_context *verbs)
{
    verbs->context.ops.post_send = post_send;
    verbs->context.ops.post_recv = post_recv;
    verbs->context.ops.post_srq_recv = post_srq_recv;
}
