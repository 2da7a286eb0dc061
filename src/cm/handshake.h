/* Between ids and the state machine: calls become messages, and messages events. */
#pragma once

#include "cm/events.h"
#include "cm/id.h"

/* See struct cm_operations. */
int id_connect(struct cm_handle *handle, const struct rdma_conn_param *parameters);
int id_accept(struct cm_handle *handle, const struct rdma_conn_param *parameters);
int id_reject(struct cm_handle *handle, bool for_ece, const void *data, uint8_t length);
int id_establish(struct cm_handle *handle);
int id_notify_established(struct cm_handle *handle);
int id_disconnect(struct cm_handle *handle);

/* Shows what the peer sent. Its READ limits change places, to read from our side. */
void handshake_describe(struct cm_event *event, const struct id *id,
                        const struct cm_message *message);

/* See struct cm_agent_user. */
void handshake_on_news(struct cm_connection *connection, enum cm_news news,
                       const struct cm_message *message);
