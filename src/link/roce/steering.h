/* Telling the kernel which of the sockets that share a port should get a packet. */
#pragma once

#include "fabric/address.h"

/* A shard of a member: the high bits of its QPs' numbers. */
typedef uint16_t listener_t;

enum {
    MAX_LISTENERS = MEMBER_SLOTS * SHARD_COUNT,
    /* What fits the kernel's default allowance for a filter. The rest get theirs by relay. */
    MAX_STEERED = 500,
};

static inline listener_t listener_of(uint32_t qpn)
{
    return (listener_t)((qpn & QPN_MASK) >> QPN_INDEX_BITS);
}

/* `listeners` own the sockets, in the kernel's order, and `socket` is any of them. A packet for
 * none of them goes to one at random. Failure is harmless, since steering is only a hint. */
void steering_install(int socket, const listener_t *listeners, uint32_t count);
