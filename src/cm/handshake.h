/* Between ids and the state machine: calls become messages, and messages events. */
#pragma once

#include "cm/id.h"

/* See struct cm_operations. */
int id_connect(struct cm_handle *handle, const struct rdma_conn_param *parameters);
int id_accept(struct cm_handle *handle, const struct rdma_conn_param *parameters);
int id_reject(struct cm_handle *handle, bool for_ece, const void *data, uint8_t length);
int id_establish(struct cm_handle *handle);
int id_notify_established(struct cm_handle *handle);
int id_disconnect(struct cm_handle *handle);

/* Needs the lock. Drops a request that has not yet found its listener. */
void handshake_stop_search(struct id *id);

/* See struct cm_agent_user. */
int handshake_on_request(struct cm_connection *connection, const struct cm_message *request);
void handshake_on_news(struct cm_connection *connection, enum cm_news news,
                       const struct cm_message *message);
