/* Posting work requests. */
#include "support/work.h"

#include <arpa/inet.h>

#include "support/connect.h"

bool is_atomic(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

bool is_send(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
}

bool has_immediate(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

bool takes_receive(enum ibv_wr_opcode opcode)
{
    return is_send(opcode) || has_immediate(opcode);
}

struct ibv_sge sge_at(const struct end *end, size_t offset, uint32_t length)
{
    return (struct ibv_sge){(uintptr_t)end->buffer + offset, length, end->lkey};
}

struct ibv_send_wr build_request(const struct end *end, const struct work *work,
                                 struct ibv_sge *sge)
{
    require(!has_immediate(work->opcode) || adapter()->immediates, "immediate data");
    *sge = sge_at(end, work->offset, work->length);
    struct ibv_send_wr request = {
        .wr_id = work->id,
        .sg_list = work->sges ? work->sges : sge,
        .num_sge = work->sges ? work->sge_count : work->length > 0,
        .opcode = work->opcode,
        .send_flags = work->flags | (work->unsignaled ? 0 : IBV_SEND_SIGNALED),
        .imm_data = htonl(work->immediate),
    };
    if (end->setup.type == IBV_QPT_UD) {
        request.wr.ud.ah = end->ah;
        request.wr.ud.remote_qpn = end->remote.qpn;
        request.wr.ud.remote_qkey = end->remote.qkey;
    } else if (is_atomic(work->opcode)) {
        require(adapter()->atomics != IBV_ATOMIC_NONE, "atomic operations");
        request.wr.atomic.remote_addr = end->remote.address + work->remote_offset;
        request.wr.atomic.rkey = end->remote.rkey;
        request.wr.atomic.compare_add = work->compare_add;
        request.wr.atomic.swap = work->swap;
    } else {
        request.wr.rdma.remote_addr = end->remote.address + work->remote_offset;
        request.wr.rdma.rkey = end->remote.rkey;
    }
    return request;
}

int try_post(const struct end *end, const struct work *work)
{
    struct ibv_sge sge;
    struct ibv_send_wr request = build_request(end, work, &sge);
    struct ibv_send_wr *bad = NULL;
    int error = ibv_post_send(end->qp, &request, &bad);
    CHECK(!error || bad == &request, "a refused send did not set bad_wr");
    return error;
}

bool post_unless_failed(const struct end *end, const struct work *work)
{
    int error = try_post(end, work);
    if (error) {
        REFUSED(adapter()->post_in_error, error);
        assert_int_equal(query_qp(end).qp_state, IBV_QPS_ERR);
    }
    return !error;
}

int try_post_scatter(const struct end *end, uint64_t id, struct ibv_sge *sges, int count)
{
    struct ibv_recv_wr request = {.wr_id = id, .sg_list = sges, .num_sge = count};
    struct ibv_recv_wr *bad = NULL;
    int error = end->srq ? ibv_post_srq_recv(end->srq, &request, &bad)
                         : ibv_post_recv(end->qp, &request, &bad);
    CHECK(!error || bad == &request, "a refused receive did not set bad_wr");
    return error;
}

int try_post_recv(const struct end *end, uint64_t id, size_t offset, uint32_t length)
{
    struct ibv_sge sge = sge_at(end, offset, length);
    return try_post_scatter(end, id, &sge, length > 0);
}

void post_recv(const struct end *end, uint64_t id, size_t offset, uint32_t length)
{
    OK(try_post_recv(end, id, offset, length));
}
