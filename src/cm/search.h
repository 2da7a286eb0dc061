/* On hardware a client takes milliseconds to reach rdma_connect(), and programs such as perftest
 * count on that to let their server start listening. So a request looks for its listener for a
 * while: in the fabric by its table of ports, and on another host by asking again. */
#pragma once

#include "cm/id.h"

/* Takes the lock. Returns 0 or -ENOMEM. */
int search_start(struct id *id, const struct cm_message *request);

/* The rest need the lock. Drops a request that has not yet found its listener. */
void search_stop(struct id *id);

/* Returns whether the news is kept from the program, because the request will be made again. */
bool search_goes_on(struct id *id, enum cm_news news, const struct cm_message *message);
