/* The half of a QP that carries out its peer's requests: responder.c takes them in, and
 * responder_replies.c answers READs and atomics. Everything here needs the engine's lock. */
#pragma once

#include "base/timer.h"
#include "fabric/published.h"
#include "link/packet.h"

struct qp;

enum { MAX_REPLIES = 16 };

/* A READ or atomic that has been accepted. It is kept after it is answered, to answer a duplicate.
 */
struct reply {
    uint64_t address_or_value;
    uint32_t key, length;
    uint32_t psn;
    uint8_t mtu;
    bool is_atomic;
};

struct responder {
    /* The expected PSN is in the QP's published record. */
    bool established; /* it is in RTS or has been reached */
    bool psn_is_agreed;
    bool refusing; /* a refusal has gone out: drop all until the refused request comes again */

    /* The message that is coming in. */
    bool in_message;
    uint8_t opcode;
    uint32_t offset;
    uint32_t key, total;
    uint64_t address;
    bool has_receive; /* an unreliable message that broke off leaves its receive to the next */
    uint32_t receive;

    uint32_t holds; /* how often in a row an unreliable message has been held back */
    struct timer hold_timer;

    /* Positions in `replies`: sending <= send_until <= accepted. */
    uint32_t sending, sending_offset, send_until, accepted;
    struct reply replies[MAX_REPLIES];
};

/* responder.c */

void responder_init(struct responder *responder);
struct answer responder_on_request(struct qp *qp, const struct packet *packet, const void *payload);

/* The QP has entered ERR. */
void responder_stop(struct qp *qp);
void responder_reset(struct qp *qp);

/* Fails the QP, with the event that goes with the refusal. An unreliable QP only drops. */
struct answer responder_refuse(struct qp *qp, const struct packet *packet, enum answer_kind kind);

/* Checks a remote access by the QP's and the key's rights. Gives ANSWER_ACCEPTED and the memory. */
enum answer_kind responder_admit(const struct qp *qp, struct access access, void **memory);

/* responder_replies.c */

struct answer responder_on_read(struct qp *qp, const struct packet *packet);
struct answer responder_on_atomic(struct qp *qp, const struct packet *packet, const void *payload);

/* Returns whether the duplicate is one that we still have the reply for. */
bool responder_replay(struct qp *qp, const struct packet *packet);

void responder_send_replies(struct qp *qp);

/* Drops the replies not yet sent, and lets the requester's timeout start. */
void responder_abandon_replies(struct qp *qp);
