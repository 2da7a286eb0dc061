#include "fabric/groups.h"

unsigned group_bucket(const union ibv_gid *mgid)
{
    unsigned sum = 0;
    for (size_t i = 0; i < sizeof mgid->raw; i++)
        sum = sum * 31 + mgid->raw[i];
    return sum % GROUP_BUCKETS;
}

void group_set_listening(struct group_table *table, unsigned bucket, uint32_t qpn, bool listening)
{
    _Atomic uint8_t *shards = &table->shards[bucket][qpn_member(qpn)];
    uint8_t bit = (uint8_t)(1U << qpn_shard(qpn));
    if (listening)
        atomic_fetch_or(shards, bit);
    else
        atomic_fetch_and(shards, (uint8_t)~bit);
}

void group_forget_member(struct group_table *table, uint32_t member)
{
    /* Reading first keeps the file clean in a fabric that never uses multicast. */
    for (unsigned bucket = 0; member < MEMBER_SLOTS && bucket < GROUP_BUCKETS; bucket++)
        if (table->shards[bucket][member])
            table->shards[bucket][member] = 0;
}

uint32_t group_next_listener(const struct group_table *table, unsigned bucket, uint32_t from)
{
    for (; from < GROUP_LISTENERS; from += SHARD_COUNT - from % SHARD_COUNT) {
        unsigned rest = table->shards[bucket][from / SHARD_COUNT] >> from % SHARD_COUNT;
        if (rest)
            return from + (uint32_t)__builtin_ctz(rest);
    }
    return GROUP_LISTENERS;
}
