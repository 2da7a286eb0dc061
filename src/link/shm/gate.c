/* The owner's side of the gate: ending peers' short cuts. */
#include "link/shm/gate.h"

#include "base/lock.h"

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
    /* Acquire [permit] and [done], pairs with gate_enter() and gate_leave(). */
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

/* A sleeping peer's view would keep the file's memory from being freed. */
static void tell_of_withdrawn_files(struct lane *lane)
{
    const struct published_files *files = &lane->home->link->member->published->files;
    uint32_t withdrawn = atomic_load_explicit(&files->withdrawn, memory_order_relaxed);
    if (lane->in.withdrawals_told != withdrawn && lane->peer_state == PEER_READY &&
        atomic_load_explicit(&lane->in.ring->has_views, memory_order_relaxed)) {
        lane->in.withdrawals_told = withdrawn;
        lane_announce(lane, &lane->in.ring->producer_polls);
    }
}

void gate_revoke(struct link *link, unsigned shard, struct revocation revocation)
{
    /* Fence [gate], pairs with gate_enter(). */
    atomic_thread_fence(memory_order_seq_cst);
    LIST_FOR_EACH (node, &shm_link_of(link)->shards[shard].lanes) {
        struct lane *lane = CONTAINER_OF(node, struct lane, on_shard);
        if (lane->in.ring) {
            wait_at_gate(lane, &revocation);
            tell_of_withdrawn_files(lane);
        }
    }
}

void gate_shut(const struct lane *lane)
{
    atomic_store_explicit(&lane->in.ring->attached, false, memory_order_relaxed);
    /* Fence [gate], pairs with gate_enter(). */
    atomic_thread_fence(memory_order_seq_cst);
    wait_at_gate(lane, NULL);
}
