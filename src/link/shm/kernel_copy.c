/* WRITE and READ by one system call of the requester's, with no work by the target. */
#include "link/shm/lane.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/dma.h"
#include "base/lock.h"

static uint64_t make_ticket(uint32_t key, uint32_t qpn)
{
    return (uint64_t)key << 32 | qpn;
}

static uint32_t right_needed(const struct packet *packet)
{
    return packet->opcode == PACKET_WRITE ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ;
}

/* Whether the responder would accept the whole request now. If so, `address` is where it starts. */
static ALWAYS_INLINE bool target_admits(const struct published *target, const struct packet *packet,
                                        uint64_t *address)
{
    const struct published_qp *qp = &target->qps[qpn_local(packet->dest_qpn)];
    /* Acquire [open], pairs with qp_publish(): the other fields are those of an open QP. */
    if (!(atomic_load_explicit(&qp->open_access, memory_order_acquire) & right_needed(packet)) ||
        qp->type != packet->transport || qp->dest_qpn != packet->source_qpn ||
        qp->port != packet->dest_port || qp->mtu != packet->mtu ||
        (qp->type == IBV_QPT_RC && qp->expected_psn != packet->psn))
        return false;
    struct access access = {
        .key = packet->remote.key,
        .pd = qp->pd,
        .rights = right_needed(packet),
        .iova = packet->remote.address,
        .length = packet->remote.total,
    };
    /* A work request can end a window, and could not wait for us as ibv_dereg_mr does. */
    return access_check(target, &access, address) == ACCESS_GRANTED &&
           !(key_flags(target, access.key) & KEY_IS_WINDOW);
}

static bool is_attached(const struct lane *lane)
{
    return atomic_load_explicit(&lane->out.ring->attached, memory_order_relaxed);
}

/* A short cut must not overtake what the route has sent. */
static bool route_is_drained(const struct lane *lane, const struct route *route)
{
    const struct producer *out = &lane->out;
    uint32_t unreaped = route->sent_up_to - out->reaped;
    return unreaped == 0 || unreaped > RING_SLOTS ||
           receipt_taken_from(producer_read_receipt(out), out->reaped) >= unreaped;
}

static enum copy_way choose_way(const struct lane *lane, const struct packet *packet, int pieces)
{
    const struct peer *peer = lane->peer;
    uint32_t way = max_u32(lane->copy_way, peer->published->copy_way);
    /* For a READ the permit would have to name our memory, which the peer must not choose. And the
     * descriptor writes even to protected pages, where paging on demand promises an error. */
    bool descriptor_will_do =
        way <= COPY_DESCRIPTOR && peer->memory_fd >= 0 && packet->opcode == PACKET_WRITE &&
        !(key_flags(peer->published, packet->remote.key) & IBV_ACCESS_ON_DEMAND);
    /* It touches less of a running target's kernel state, but pays again for each piece. */
    bool is_one_word = pieces == 1 && packet->remote.total >= sizeof(uint32_t) &&
                       packet->remote.total <= sizeof(uint64_t);
    if (way <= COPY_PROCESS_VM && peer->pid != 0 && peer_owns_pid(peer) &&
        !(descriptor_will_do && is_one_word))
        return COPY_PROCESS_VM;
    return descriptor_will_do ? COPY_DESCRIPTOR : COPY_RING;
}

struct copy {
    struct lane *lane;
    const struct packet *packet;
    enum copy_way way;
    uint64_t start; /* of the whole request, in the target */
    uint64_t address;
    const struct iovec *pieces;
    int count;
    size_t length;
};

static bool still_admitted(const struct copy *copy)
{
    uint64_t start;
    return is_attached(copy->lane) &&
           target_admits(copy->lane->peer->published, copy->packet, &start) && start == copy->start;
}

/* Raw calls, because pwritev() is a cancellation point. */
static long call_kernel(const struct copy *copy, const struct gate *gate)
{
    const struct peer *peer = copy->lane->peer;
    if (copy->way == COPY_DESCRIPTOR)
        return syscall(SYS_pwritev, peer->memory_fd, gate->permit, copy->count, copy->address, 0L);
    long call = copy->packet->opcode == PACKET_WRITE ? SYS_process_vm_writev : SYS_process_vm_readv;
    return syscall(call, peer->pid, copy->pieces, (long)copy->count, gate->permit, 1L, 0L);
}

static bool copy_through_gate(const struct copy *copy)
{
    struct gate *gate = &copy->lane->out.ring->gate;
    if (copy->way == COPY_DESCRIPTOR)
        memcpy(gate->permit, copy->pieces, copy->count * sizeof(struct iovec));
    else
        gate->permit[0] = (struct iovec){address_to_pointer(copy->address), copy->length};
    /* Release [permit], pairs with wait_at_gate(): it cancels this permit, not an older one. */
    atomic_store_explicit(&gate->ticket,
                          make_ticket(copy->packet->remote.key, copy->packet->dest_qpn),
                          memory_order_release);
    /* Fence [gate], pairs with kernel_copy_revoke(): it sees the ticket, or we see the change. */
    atomic_thread_fence(memory_order_seq_cst);

    long moved = still_admitted(copy) ? call_kernel(copy, gate) : 0;
    if (moved < 0 && errno != EFAULT && errno != EIO && errno != ENOMEM)
        copy->lane->copy_way = copy->way + 1;
    /* Release [done], pairs with wait_at_gate(). */
    atomic_store_explicit(&gate->ticket, 0, memory_order_release);
    return moved == (long)copy->length;
}

static bool copy_all(struct copy *copy, const struct iovec *pieces, int count)
{
    int per_call = copy->way == COPY_DESCRIPTOR ? PERMIT_PIECES : count;
    for (int done = 0; done < count; done += copy->count) {
        copy->pieces = pieces + done;
        copy->count = (int)min_u32(per_call, count - done);
        copy->length = dma_length(copy->pieces, copy->count);
        if (!copy_through_gate(copy))
            return false;
        copy->address += copy->length;
    }
    return true;
}

bool kernel_copy(struct route *route, const struct packet *packet, uint32_t offset,
                 struct iovec *pieces, int count)
{
    struct lane *lane = route->carrier;
    if (!lane || lane->peer_state != PEER_READY || peer_state(lane->peer) != PEER_READY ||
        !is_attached(lane) || !route_is_drained(lane, route))
        return false;

    struct copy copy = {.lane = lane, .packet = packet};
    if (!target_admits(lane->peer->published, packet, &copy.start))
        return false;
    if (packet->opcode == PACKET_WRITE && (packet->flags & PACKET_LAST))
        count = dma_split_off_tail(pieces, count, copy.start + packet->remote.total);

    /* A way that is denied is struck off, and the next one tried. */
    int saved_errno = errno;
    bool copied;
    do {
        copy.address = copy.start + offset;
        copy.way = choose_way(lane, packet, count);
        copied = copy.way != COPY_RING && copy_all(&copy, pieces, count);
    } while (!copied && lane->copy_way > copy.way);
    errno = saved_errno;
    return copied;
}

static bool revokes(const struct revocation *revocation, uint64_t ticket)
{
    return ticket != 0 &&
           (!revocation || ticket >> 32 == revocation->key || (uint32_t)ticket == revocation->qpn);
}

/* A copy that has begun ends soon. One that has not is cancelled, so a stopped peer is safe. With
 * no `revocation`, it waits for any copy. */
static void wait_at_gate(const struct lane *lane, const struct revocation *revocation)
{
    /* Long enough for a killed peer's last copy to end. After exec, its threads are another's. */
    enum { ATTEMPTS_FOR_THE_DEAD = 1000 };
    struct gate *gate = &lane->in.ring->gate;
    /* Acquire [permit] and [done], pairs with copy_through_gate(). */
    for (unsigned attempt = 0;
         revokes(revocation, atomic_load_explicit(&gate->ticket, memory_order_acquire));
         attempt++) {
        /* Last piece first, or it could be written in the place of an earlier one. */
        for (size_t i = ARRAY_LENGTH(gate->permit); i-- > 0;)
            __atomic_store_n(&gate->permit[i].iov_len, 0, __ATOMIC_SEQ_CST);
        if ((attempt >= BACK_OFF_SPINS && peer_is_halted(lane->peer)) ||
            (attempt >= ATTEMPTS_FOR_THE_DEAD && peer_has_ended(lane->peer)))
            return;
        back_off(attempt);
    }
}

void kernel_copy_revoke(struct link *link, unsigned shard, struct revocation revocation)
{
    /* Fence [gate], pairs with copy_through_gate(). */
    atomic_thread_fence(memory_order_seq_cst);
    LIST_FOR_EACH (node, &shm_link_of(link)->shards[shard].lanes) {
        const struct lane *lane = CONTAINER_OF(node, struct lane, on_shard);
        if (lane->in.ring)
            wait_at_gate(lane, &revocation);
    }
}

void kernel_copy_shut_gate(const struct lane *lane)
{
    atomic_store_explicit(&lane->in.ring->attached, false, memory_order_relaxed);
    /* Fence [gate], pairs with copy_through_gate(). */
    atomic_thread_fence(memory_order_seq_cst);
    wait_at_gate(lane, NULL);
}
