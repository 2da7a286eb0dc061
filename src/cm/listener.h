/* What a listener does with a request: checks it, and makes an id and an event for it. */
#pragma once

#include "cm/id.h"

/* See struct cm_agent_user. */
int listener_on_request(struct cm_connection *connection, const struct cm_message *request);
