/* WRITE and READ by one system call of the requester's, with no work by the target. */
#include "link/shm/gate.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/dma.h"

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
    gate_enter(gate, copy->packet);
    long moved = still_admitted(copy) ? call_kernel(copy, gate) : 0;
    if (moved < 0 && errno != EFAULT && errno != EIO && errno != ENOMEM)
        copy->lane->copy_way = copy->way + 1;
    gate_leave(gate);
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
    if (!short_cut_may_start(route))
        return false;

    struct copy copy = {.lane = lane, .packet = packet};
    if (!target_admits(lane->peer->published, packet, &copy.start))
        return false;
    bool may_stream = packet->opcode == PACKET_WRITE && packet->transport == IBV_QPT_RC &&
                      packet->remote.total <= STREAMED_WRITE_BYTES;
    if (may_stream && write_stream_takes(lane))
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
    if (may_stream)
        write_stream_note_copy(&lane->stream);
    return copied;
}
