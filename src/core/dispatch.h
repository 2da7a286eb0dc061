/* Hands what a link brings to the requester or responder that it is for. */
#pragma once

#include "link/link.h"

/* To be copied into struct adapter, which the callbacks find from it. */
extern const struct link_client dispatch_client;
