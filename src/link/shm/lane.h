/* A lane joins one shard of this process to one shard of a peer, with a ring in each direction.
 * Each ring is made by its producer, when that first needs it. */
#pragma once

#include "fabric/wake.h"
#include "link/link.h"
#include "link/shm/bulk_copy.h"
#include "link/shm/ring.h"
#include "link/shm/views.h"
#include "link/shm/write_stream.h"

/* What the producer remembers of a slot until its receipt comes. */
struct sent_slot {
    struct route *route; /* NULL if no answer is wanted */
    uint32_t epoch;
    uint32_t last_psn;
    uint32_t bulk_end;
};

struct producer {
    struct ring *ring;
    uint32_t filled, reaped; /* free-running slot positions */
    uint32_t awaited;        /* the position after the last slot that wants an answer */
    uint32_t bulk_end, bulk_reaped;
    uint16_t refusals_seen;
    bool unannounced; /* slots have been filled since the last flush */
    bool stalled;     /* see give_up() */
    /* Polls to go before we read the receipt ourselves. In a conversation the reply brings it, and
     * leaving its cache line alone saves the peer a miss on the way to replying. */
    uint32_t patience;
    uint32_t taken_at_last_send;
    struct bulk_copier copier;
    struct list waiting_routes;
    struct list waiting_answers;
    struct sent_slot sent[RING_SLOTS];
};

struct consumer {
    struct ring *ring;
    uint32_t taken, refused;
    uint32_t aged_slots; /* may have waited so long that their receipts have wrapped */
    uint32_t bulk_end;
    uint32_t withdrawals_told; /* of our files */
};

struct lane {
    struct list on_hot;
    struct shm_shard *home;
    struct peer *peer;
    enum peer_state peer_state; /* as of the last poll */
    unsigned peer_shard;
    uint32_t woken;   /* see wake_if_asleep() */
    bool used_lately; /* since the last sweep */
    bool is_loop;     /* the peer is this process */
    bool broken;      /* the peer wrote nonsense */
    enum copy_way copy_way;
    struct views *views; /* NULL until the first is needed */
    struct write_stream stream;
    struct list on_shard, routes;
    struct consumer in;
    struct producer out;
};

struct shm_shard {
    OWN_LINES struct shm_link *link;
    unsigned index;
    struct shard_doorbell *doorbell;
    struct list hot; /* the lanes that each poll reads */
    struct list lanes;
    uint32_t polls;
    atomic_bool has_offers;
    struct list offers; /* guarded by the member's mutex */
    struct lane *(*by_peer)[SHARD_COUNT];
};

struct shm_link {
    struct link link;
    struct member *member;
    bool maps_peers;
    struct shm_shard shards[SHARD_COUNT];
};

static inline struct shm_link *shm_link_of(struct link *link)
{
    return CONTAINER_OF(link, struct shm_link, link);
}

/* lane.c: finding, making and closing lanes. */
int lane_connect_route(struct route *route);
void lane_disconnect_route(struct route *route);
ring_offered_fn lane_queue_offer;
void lane_adopt_offers(struct shm_shard *shard);
void lane_close(struct lane *lane);
void lane_set_hot(struct lane *lane, bool hot);
COLD void lane_break(struct lane *lane, const char *why);

/* Call after publishing slots or a receipt. `peer_polls` is the peer's flag in that ring. */
static inline void lane_announce(struct lane *lane, const _Atomic uint32_t *peer_polls)
{
    /* Fence [sleep], pairs with engine_rest() and sweep(): they see our news, or we their flags. */
    atomic_thread_fence(memory_order_seq_cst);
    if (UNLIKELY(!atomic_load_explicit(peer_polls, memory_order_relaxed)))
        doorbell_ring(lane->peer->doorbell, lane->peer_shard, lane->peer->self->roster.member);
    wake_if_asleep(lane->peer, lane->peer_shard, &lane->woken);
}

/* producer.c: filling the outgoing ring, and turning receipts into answers. */
int producer_send(struct route *route, const struct packet *packet, const struct iovec *pieces,
                  int count);
void *producer_payload_place(struct route *route, uint32_t length);
void producer_withdraw_requests(const struct route *route);
/* Sends an empty ring a slot that means nothing, to see it taken. Returns whether it did. */
bool producer_knock(struct lane *lane);
void producer_flush(struct route *route);
void producer_send_answer(struct route *route, const struct packet *packet);
bool producer_reap(struct lane *lane, uint32_t receipt);
void producer_resume(struct lane *lane);
void producer_drop_answers(struct lane *lane);

static inline bool producer_is_blocked(const struct producer *out)
{
    return !list_is_empty(&out->waiting_routes) || !list_is_empty(&out->waiting_answers);
}

static inline bool producer_needs_receipt(const struct producer *out)
{
    return out->awaited != out->reaped || producer_is_blocked(out);
}

static inline uint32_t producer_read_receipt(const struct producer *out)
{
    /* Acquire [receipt], pairs with publish_receipt(): its slots are read, its refusals written. */
    return atomic_load_explicit(&out->ring->receipt, memory_order_acquire);
}

/* consumer.c: emptying the incoming ring. */

/* Call when it has a packet. Returns whether any was taken. */
bool consumer_drain(struct lane *lane, const struct poll_request *request);

static inline bool consumer_has_packet(const struct consumer *in)
{
    /* Acquire [stamp], pairs with fill_slot(). */
    return in->ring && atomic_load_explicit(&in->ring->slots[in->taken % RING_SLOTS].stamp,
                                            memory_order_acquire) == in->taken + 1;
}

/* poll.c */
bool shm_poll(struct link *link, unsigned shard_index, const struct poll_request *request);

/* kernel_copy.c */
bool kernel_copy(struct route *route, const struct packet *packet, uint32_t offset,
                 struct iovec *pieces, int count);

/* direct.c */
bool direct_maps_region(const struct route *route, uint32_t key);
enum direct_result direct_copy(struct route *route, const struct packet *packet, uint32_t offset,
                               const struct iovec *pieces, int count);
enum direct_result direct_atomic(struct route *route, const struct packet *packet,
                                 struct atomic_operands operands, uint64_t *before);

/* gate.c */
/* For a new outgoing ring. Returns 0 or -errno. */
int gate_prepare(struct ring *ring);
void gate_revoke(struct link *link, unsigned shard, struct revocation revocation);
/* Before the incoming ring goes: a peer that we have dropped may be alive, and copying. */
void gate_shut(const struct lane *lane);
