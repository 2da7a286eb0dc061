#include "link/shm/lane.h"

enum { PACKETS_PER_DRAIN = 32 };

static void publish_receipt(struct lane *lane, bool awaited)
{
    struct ring *ring = lane->in.ring;
    /* Release [receipt], pairs with producer_read_receipt(). */
    atomic_store_explicit(&ring->receipt, receipt_make(lane->in.taken, lane->in.refused),
                          memory_order_release);
    if (!awaited) {
        /* Fence [room], pairs with make_room(). */
        atomic_thread_fence(memory_order_seq_cst);
        if (!atomic_load_explicit(&ring->wants_room, memory_order_relaxed))
            return;
    }
    lane_announce(lane, &ring->producer_polls);
}

/* Hands the next packet to the client. Returns false if it stays in the ring. */
static bool deliver(struct lane *lane, struct packet *packet)
{
    struct consumer *in = &lane->in;
    const struct slot *slot = &in->ring->slots[in->taken % RING_SLOTS];
    uint32_t receipt = slot->receipt;
    *packet = slot->packet;
    /* The peer can still write the slot: from here on, only the copies may be read. */
    atomic_signal_fence(memory_order_seq_cst);
    if (UNLIKELY(packet->length > FRAGMENT_BYTES ||
                 qpn_shard(packet->dest_qpn) != lane->home->index ||
                 qpn_member(packet->source_qpn) != lane->peer->member)) {
        lane_break(lane, "it sent a malformed packet");
        return false;
    }

    /* Whatever this packet replies to completes before it is delivered. */
    if (UNLIKELY(in->aged_slots > 0) && lane->out.ring)
        receipt = producer_read_receipt(&lane->out);
    producer_reap(lane, receipt);

    uint32_t bulk_end = in->bulk_end;
    const char *payload = slot->payload;
    if (packet->length > SLOT_PAYLOAD_BYTES)
        payload = in->ring->bulk + bulk_place(&bulk_end, packet->length);
    struct link_client *client = lane->home->link->link.client;
    struct answer answer = client->receive(client, packet, payload);
    if (UNLIKELY(answer.kind != ANSWER_ACCEPTED)) {
        if (answer.kind == ANSWER_LATER) {
            in->aged_slots = RING_SLOTS;
            return false;
        }
        if (packet_expects_answer(packet)) {
            in->ring->refusals[in->taken % RING_SLOTS] = (struct refusal){in->taken + 1, answer};
            in->refused++;
        }
    }
    in->bulk_end = bulk_end;
    in->taken++;
    in->aged_slots -= in->aged_slots > 0;
    return true;
}

bool consumer_drain(struct lane *lane, const struct poll_request *request)
{
    uint32_t first = lane->in.taken;
    uint32_t published = first;
    bool awaited = false;
    struct packet packet;
    while (deliver(lane, &packet)) {
        awaited |= packet_expects_answer(&packet);
        /* Give large fragments' room back at once, so that both sides copy at the same time. */
        if (packet.length == FRAGMENT_BYTES) {
            publish_receipt(lane, awaited);
            published = lane->in.taken;
            awaited = false;
        }
        if (poll_has_enough(request) || lane->in.taken - first == PACKETS_PER_DRAIN ||
            !consumer_has_packet(&lane->in))
            break;
    }
    if (published != lane->in.taken)
        publish_receipt(lane, awaited);
    return lane->in.taken != first;
}
