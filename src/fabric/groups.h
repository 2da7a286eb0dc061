/* Which shards of which members may have QPs in a multicast group. Groups share buckets, so a bit
 * is only a reason to send; the receiver decides. The table follows the roster's entries. */
#pragma once

#include <stdatomic.h>

#include "fabric/address.h"

enum { GROUP_BUCKETS = 64, GROUP_LISTENERS = MEMBER_SLOTS * SHARD_COUNT };

/* A listener is member * SHARD_COUNT + shard, so each member has one byte. */
struct group_table {
    _Atomic uint8_t shards[GROUP_BUCKETS][MEMBER_SLOTS];
};

unsigned group_bucket(const union ibv_gid *mgid);

void group_set_listening(struct group_table *table, unsigned bucket, uint32_t qpn, bool listening);
void group_forget_member(struct group_table *table, uint32_t member);

/* The first listener from `from` on, or GROUP_LISTENERS. */
uint32_t group_next_listener(const struct group_table *table, unsigned bucket, uint32_t from);
