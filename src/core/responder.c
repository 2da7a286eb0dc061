#include "core/responder.h"

#include "base/dma.h"
#include "core/qp.h"

/* An unreliable message that finds no receive is lost. But the service thread takes over from a
 * receiver that is merely descheduled, and would then lose a stream that a machine with cores to
 * spare keeps up with. So while completions wait to be polled, messages wait too, for a time. */
#define HOLD_PERIOD MILLISECOND
enum { MAX_HOLDS = 250 };

static const struct answer accepted = {.kind = ANSWER_ACCEPTED}, dropped = {.kind = ANSWER_NONE};

static enum ibv_event_type event_for(const struct qp *qp, const struct packet *packet,
                                     enum answer_kind kind)
{
    if (qp->is_iwarp && packet->opcode == PACKET_WRITE)
        return IBV_EVENT_QP_REQ_ERR;
    if (kind == ANSWER_ACCESS_ERROR)
        return IBV_EVENT_QP_ACCESS_ERR;
    return qp->is_iwarp ? IBV_EVENT_QP_FATAL : IBV_EVENT_QP_REQ_ERR;
}

struct answer responder_refuse(struct qp *qp, const struct packet *packet, enum answer_kind kind)
{
    qp->responder.in_message = false;
    if (!qp_is_reliable(qp))
        return dropped;
    qp_raise(qp, event_for(qp, packet, kind));
    qp_enter_error(qp);
    return (struct answer){.kind = (uint8_t)kind, .psn = packet->psn};
}

enum answer_kind responder_admit(const struct qp *qp, struct access access, void **memory)
{
    if (!(qp->attr.qp_access_flags & access.rights))
        return ANSWER_INVALID_REQUEST;
    /* The specification checks no key when there are no bytes. */
    uint64_t address = 0;
    if (access.length > 0 && access_check(qp->driver.keys, &access, &address) != ACCESS_GRANTED)
        return ANSWER_ACCESS_ERROR;
    *memory = address_to_pointer(address);
    return ANSWER_ACCEPTED;
}

static bool take_receive(struct qp *qp)
{
    struct responder *responder = &qp->responder;
    const struct work_queue *queue = qp->driver.recv_queue;
    if (responder->has_receive)
        return true;
    if (UNLIKELY(queue->finished == queue->posted))
        return false;
    responder->receive = qp->srq ? srq_take(qp->srq) : queue->finished;
    responder->has_receive = true;
    responder->holds = 0;
    return true;
}

static void on_hold_timer(struct timer *timer)
{
    /* The poll that follows every timer offers the message again. */
    CONTAINER_OF(timer, struct responder, hold_timer)->holds++;
}

static COLD struct answer no_receive(struct qp *qp, const struct packet *packet)
{
    struct responder *responder = &qp->responder;
    if (qp->is_iwarp)
        return responder_refuse(qp, packet, ANSWER_OPERATION_ERROR);
    if (qp_is_reliable(qp)) {
        responder->refusing = true;
        return (struct answer){ANSWER_RNR, qp->attr.min_rnr_timer, packet->psn};
    }
    if (cq_of(qp->ibv.recv_cq)->polled_empty || responder->holds >= MAX_HOLDS) {
        responder->in_message = false;
        return dropped;
    }
    if (!timer_is_running(&responder->hold_timer))
        qp_start_timer(qp, &responder->hold_timer, HOLD_PERIOD);
    return (struct answer){.kind = ANSWER_LATER};
}

/* Takes `completion` with its status and, on success, what the message brought. */
static void complete_receive(struct qp *qp, struct completion *completion)
{
    struct responder *responder = &qp->responder;
    completion->qp = &qp->driver;
    completion->index = responder->receive;
    completion->cookie = recv_wqe_at(qp->driver.recv_queue, responder->receive)->cookie;
    responder->has_receive = false;
    if (!qp->srq)
        qp->driver.recv_queue->finished++;
    cq_complete(qp->driver.recv_cq, completion);
}

static struct completion arrival(const struct qp *qp, const struct packet *packet, uint32_t length)
{
    bool immediate = packet->flags & PACKET_IMMEDIATE;
    return (struct completion){
        .solicited = packet->flags & PACKET_SOLICITED,
        .opcode = packet->opcode == PACKET_WRITE ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
        .flags = immediate ? IBV_WC_WITH_IMM : 0,
        .sl = qp->path.sl,
        .slid = qp->path.dlid,
        .length = length,
        .immediate = immediate ? packet->immediate : 0,
        .source_qpn = packet->source_qpn,
    };
}

/* Stores the payload in the receive at `offset`. A failure completes it and fails the QP. */
static struct answer store_in_receive(struct qp *qp, const struct packet *packet,
                                      const void *payload, uint32_t offset)
{
    const struct recv_wqe *wqe = recv_wqe_at(qp->driver.recv_queue, qp->responder.receive);
    struct sge_list list = {wqe->sges, wqe->sge_count, qp->recv_pd, IBV_ACCESS_LOCAL_WRITE};
    struct buffers buffers;
    buffers.count = 0;
    enum ibv_wc_status status =
        buffers_find(&buffers, qp->driver.keys, list, offset, packet->length);
    if (LIKELY(status == IBV_WC_SUCCESS)) {
        dma_scatter(buffers.pieces, buffers.count, payload);
        return accepted;
    }
    complete_receive(qp, &(struct completion){.status = (uint8_t)status,
                                              .fault = (uint8_t)buffers.fault,
                                              .opcode = IBV_WC_RECV});
    qp_enter_error(qp);
    return (struct answer){
        .kind = status == IBV_WC_LOC_LEN_ERR ? ANSWER_INVALID_REQUEST : ANSWER_OPERATION_ERROR,
        .psn = packet->psn,
    };
}

static struct answer on_datagram(struct qp *qp, const struct packet *packet, const void *payload)
{
    uint32_t offset = packet->flags & PACKET_GRH ? 0 : GRH_BYTES;
    uint32_t length = offset + packet->length;
    if (packet->opcode != PACKET_SEND || packet->datagram.qkey != qp->attr.qkey ||
        length - GRH_BYTES > mtu_bytes(PORT_MTU))
        return dropped;
    if (!take_receive(qp))
        return no_receive(qp, packet);
    struct answer answer = store_in_receive(qp, packet, payload, offset);
    if (answer.kind == ANSWER_ACCEPTED) {
        struct completion completion = arrival(qp, packet, length);
        completion.flags |= packet->flags & PACKET_GRH ? IBV_WC_GRH : 0;
        completion.slid = packet->datagram.slid;
        completion.sl = packet->datagram.sl;
        complete_receive(qp, &completion);
    }
    return answer;
}

/* Counts an accepted fragment into its message, and completes the receive after the last. */
static struct answer advance_message(struct qp *qp, const struct packet *packet, uint32_t offset)
{
    struct responder *responder = &qp->responder;
    responder->offset = offset + packet->length;
    responder->opcode = packet->opcode;
    responder->in_message = !(packet->flags & PACKET_LAST);
    if (!responder->in_message &&
        (packet->opcode == PACKET_SEND || (packet->flags & PACKET_IMMEDIATE))) {
        struct completion completion = arrival(qp, packet, responder->offset);
        complete_receive(qp, &completion);
    }
    return accepted;
}

static struct answer on_send(struct qp *qp, const struct packet *packet, const void *payload)
{
    uint32_t offset = packet->flags & PACKET_FIRST ? 0 : qp->responder.offset;
    if (UNLIKELY(offset + packet->length > MAX_MESSAGE_BYTES))
        return responder_refuse(qp, packet, ANSWER_INVALID_REQUEST);
    if (!take_receive(qp))
        return no_receive(qp, packet);
    struct answer answer = store_in_receive(qp, packet, payload, offset);
    return answer.kind == ANSWER_ACCEPTED ? advance_message(qp, packet, offset) : answer;
}

static struct answer on_write(struct qp *qp, const struct packet *packet, const void *payload)
{
    struct responder *responder = &qp->responder;
    bool last = packet->flags & PACKET_LAST;
    if (packet->flags & PACKET_FIRST) {
        responder->address = packet->remote.address;
        responder->key = packet->remote.key;
        responder->total = packet->remote.total;
        responder->offset = 0;
    }
    uint32_t left = responder->total - responder->offset;
    if (last ? packet->length != left : packet->length >= left)
        return responder_refuse(qp, packet, ANSWER_INVALID_REQUEST);

    /* Always all that is left, so that a write which would stray changes no byte. */
    struct access access = {responder->key, qp->driver.pd, IBV_ACCESS_REMOTE_WRITE,
                            responder->address + responder->offset, left};
    void *memory;
    enum answer_kind verdict = responder_admit(qp, access, &memory);
    if (verdict != ANSWER_ACCEPTED)
        return responder_refuse(qp, packet, verdict);
    if (last && (packet->flags & PACKET_IMMEDIATE) && !take_receive(qp))
        return no_receive(qp, packet);
    if (packet->length > 0)
        dma_copy_tail_last(memory, payload, packet->length);
    return advance_message(qp, packet, responder->offset);
}

/* On InfiniBand, only for a message that is one packet by either MTU. */
static bool other_mtu_will_do(const struct qp *qp, const struct packet *packet)
{
    uint32_t length = packet->opcode >= PACKET_READ ? packet->remote.total : packet->length;
    if (packet->mtu < IBV_MTU_256 || packet->mtu > IBV_MTU_4096)
        return false;
    return qp->is_iwarp || ((packet->flags & PACKET_FIRST) && (packet->flags & PACKET_LAST) &&
                            length <= mtu_bytes(min_u32(packet->mtu, qp->attr.path_mtu)));
}

/* Whether a wire would have carried this as packets that suit our path MTU, in a legal order. */
static bool is_well_formed(const struct qp *qp, const struct packet *packet)
{
    const struct responder *responder = &qp->responder;
    const unsigned whole = PACKET_FIRST | PACKET_LAST;
    bool has_response = packet->opcode >= PACKET_READ;
    bool continues = responder->in_message && responder->opcode == packet->opcode;
    if (packet->flags & PACKET_FIRST ? responder->in_message : !continues)
        return false;
    if (has_response && (!qp_is_reliable(qp) || (packet->flags & whole) != whole))
        return false;
    if (UNLIKELY(packet->mtu != qp->attr.path_mtu) && !other_mtu_will_do(qp, packet))
        return false;
    if (UNLIKELY(qp->is_iwarp && (packet->flags & PACKET_IMMEDIATE)))
        return false;
    return (packet->flags & PACKET_LAST) ||
           (packet->length > 0 && packet->length % mtu_bytes(packet->mtu) == 0);
}

static struct answer carry_out(struct qp *qp, const struct packet *packet, const void *payload)
{
    if (UNLIKELY(!is_well_formed(qp, packet)))
        return responder_refuse(qp, packet, ANSWER_INVALID_REQUEST);
    if (LIKELY(packet->opcode == PACKET_SEND))
        return on_send(qp, packet, payload);
    if (packet->opcode == PACKET_WRITE)
        return on_write(qp, packet, payload);
    if (packet->opcode == PACKET_READ)
        return responder_on_read(qp, packet);
    return responder_on_atomic(qp, packet, payload);
}

static COLD struct answer on_out_of_sequence(struct qp *qp, const struct packet *packet)
{
    uint32_t expected = qp->published->expected_psn;
    if (!qp_is_reliable(qp)) {
        qp->responder.in_message = false;
        return dropped;
    }
    if (psn_distance(expected, packet->psn) >= PSN_HALF) {
        if (packet->opcode >= PACKET_READ)
            return responder_replay(qp, packet) ? accepted : dropped;
        return (struct answer){.kind = ANSWER_DUPLICATE, .psn = psn_add(expected, PSN_MASK)};
    }
    if (qp->responder.refusing)
        return dropped;
    qp->responder.refusing = true;
    return (struct answer){.kind = ANSWER_BAD_SEQUENCE, .psn = expected};
}

/* Where either end is iWARP, the opening packet sets the PSN, and none counts before it. */
static bool agree_on_psn(struct qp *qp, const struct packet *packet)
{
    if (qp->is_iwarp || (packet->flags & PACKET_ANY_PSN)) {
        if (!(packet->flags & PACKET_OPENING))
            return false;
        qp->published->expected_psn = packet->psn & PSN_MASK;
    }
    qp->responder.psn_is_agreed = true;
    return true;
}

struct answer responder_on_request(struct qp *qp, const struct packet *packet, const void *payload)
{
    struct responder *responder = &qp->responder;
    uint32_t *expected_psn = &qp->published->expected_psn;
    if (qp->driver.type == IBV_QPT_UD)
        return on_datagram(qp, packet, payload);
    if (UNLIKELY(packet->opcode == PACKET_SKIP)) {
        if (packet->psn == *expected_psn) {
            *expected_psn = packet->remote.total & PSN_MASK;
            responder->psn_is_agreed = true;
        }
        return accepted;
    }
    if (UNLIKELY(!responder->psn_is_agreed) && !agree_on_psn(qp, packet))
        return dropped;
    /* An unreliable connection starts afresh with each message. */
    if (!qp_is_reliable(qp) && (packet->flags & PACKET_FIRST)) {
        *expected_psn = packet->psn & PSN_MASK;
        responder->in_message = false;
    }
    if (UNLIKELY(packet->psn != *expected_psn))
        return on_out_of_sequence(qp, packet);
    responder->refusing = false;
    if (UNLIKELY(!responder->established)) {
        responder->established = true;
        qp_publish(qp);
        qp_raise(qp, IBV_EVENT_COMM_EST);
    }
    struct answer answer = carry_out(qp, packet, payload);
    if (LIKELY(answer.kind == ANSWER_ACCEPTED))
        *expected_psn = psn_add(packet->psn, packet_psn_count(packet));
    return answer;
}

void responder_init(struct responder *responder)
{
    *responder = (struct responder){0};
    timer_init(&responder->hold_timer, on_hold_timer);
}

void responder_stop(struct qp *qp)
{
    /* The model flushes a QP's own receives, but only we know which one it had from an SRQ. */
    if (qp->srq && qp->responder.has_receive)
        complete_receive(
            qp, &(struct completion){.status = IBV_WC_WR_FLUSH_ERR, .opcode = IBV_WC_RECV});
    qp->responder.has_receive = false;
}

void responder_reset(struct qp *qp)
{
    struct responder *responder = &qp->responder;
    responder_abandon_replies(qp);
    if (qp->srq && responder->has_receive)
        recv_queue_retire(qp->driver.recv_queue, responder->receive);
    /* A message held for this QP must not wait for a timer that will never expire. */
    if (timer_is_running(&responder->hold_timer))
        engine_hand_to_service(home_engine(&qp->home));
    timer_stop(&responder->hold_timer);
    responder_init(responder);
}
