/* The steps of the state machine that its owner's calls and the peer's messages share. */
#pragma once

#include "cm/connection.h"

enum { CM_SERVICE_TIMEOUT = 24 }; /* 69 s: what an MRA asks for */

/* In agent.c. */

/* `request` is the REQ or SIDR_REQ, sent or received. Returns NULL if memory has run out. */
struct cm_connection *cm_connection_create(struct cm_agent *agent, const struct cm_peer *peer,
                                           const struct cm_message *request, bool passive);
/* The last step of every way into the state machine, since it may free the connection. */
void cm_free_if_finished(struct cm_connection *connection);

/* In connection.c. */

void cm_report(struct cm_connection *connection, enum cm_news news,
               const struct cm_message *message);
void cm_send(struct cm_connection *connection, struct cm_message *message);
void cm_send_again(struct cm_connection *connection);
void cm_start_timer(struct cm_connection *connection, uint8_t exponent);
void cm_on_timer(struct timer *timer);

void cm_enter(struct cm_connection *connection, enum cm_state state);
void cm_become_established(struct cm_connection *connection);
void cm_take_dreq(struct cm_connection *connection, uint64_t transaction);
/* Ends it for a lossy peer, with one message that is not repeated and changes no state. */
void cm_send_last_word(const struct cm_connection *connection);
void cm_lose_peer(struct cm_connection *connection);

/* A REJ, or the SIDR_REP that means the same. */
struct cm_message cm_refusal(const struct cm_connection *connection, enum cm_reject_reason reason);
