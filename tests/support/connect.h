/* Taking an end's QP through its states. */
#pragma once

#include "support/end.h"

struct card card_of(const struct end *end);
/* Swaps cards with the other side; again after use_memory(). */
void trade_cards(struct end *end);
struct ibv_ah_attr path_to_remote(const struct end *end);

/* Every attribute, valid for the end's setup and its remote card. */
struct ibv_qp_attr qp_attributes(const struct end *end, enum ibv_qp_state state);
/* What the specification requires to enter INIT, RTR or RTS from the state before it. */
int required_mask(enum ibv_qp_type type, enum ibv_qp_state state);

/* Takes the QP from its state, one step at a time, up to INIT, RTR or RTS. */
void bring_up(struct end *end, enum ibv_qp_state state);
/* A change that needs no attribute but the state. */
void move_to(struct end *end, enum ibv_qp_state state);
struct ibv_qp_attr query_qp(const struct end *end);

/* Both take QPs in any state through RESET to RTS. */
void connect_to_peer(struct end *end);
void connect_ends(struct end *one, struct end *other);

/* Sends posted between these two wait. Without SQD, the connection must not have been used. */
void hold_sends(struct end *end);
void release_sends(struct end *end);

void require_rnr(void);
/* Both sides call this between posting receives and sending. It waits only on an adapter without
 * RNR, so that the others still race. */
void meet_unless_rnr(void);
