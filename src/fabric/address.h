/* Port addresses and QP numbers. Every process of a fabric sees the same ports. */
#pragma once

#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

/* A QP number is member:shard:index, so it alone says which lane reaches the QP. */
enum {
    QPN_INDEX_BITS = 12,
    QPN_SHARD_BITS = 3,
    QPN_LOCAL_BITS = QPN_INDEX_BITS + QPN_SHARD_BITS,
    QPN_MASK = 0xffffff,
    MULTICAST_QPN = QPN_MASK,
    QPS_PER_SHARD = 1 << QPN_INDEX_BITS,
    SHARD_COUNT = 1 << QPN_SHARD_BITS,
    QPS_PER_MEMBER = 1 << QPN_LOCAL_BITS,
    MEMBER_SLOTS = 1 << (24 - QPN_LOCAL_BITS),
    /* Member 0 would hold QPs 0 and 1, and the last member the multicast QP number. */
    FIRST_MEMBER = 1,
    LAST_MEMBER = MEMBER_SLOTS - 2,
};

static inline uint32_t qpn_make(uint32_t member, uint32_t shard, uint32_t index)
{
    return member << QPN_LOCAL_BITS | shard << QPN_INDEX_BITS | index;
}

static inline uint32_t qpn_member(uint32_t qpn)
{
    return (qpn >> QPN_LOCAL_BITS) % MEMBER_SLOTS;
}

static inline uint32_t qpn_shard(uint32_t qpn)
{
    return (qpn >> QPN_INDEX_BITS) % SHARD_COUNT;
}

/* The part that is unique within one process. */
static inline uint32_t qpn_local(uint32_t qpn)
{
    return qpn % QPS_PER_MEMBER;
}

enum { MAX_GIDS = 2, IP_GID = 1, DEFAULT_PKEY = 0xffff };
/* With --address, all ports share one IP address, and the QP number alone picks the QP. */
enum { ANY_PORT = 0xfe, NO_PORT = 0xff };

struct port_address {
    uint8_t index; /* of the device */
    bool ethernet;
    bool on_network; /* gids[IP_GID] is that of --address */
    uint16_t lid;
    __be64 guid;
    unsigned gid_count;
    union ibv_gid gids[MAX_GIDS];
};

/* `address` is that of --address, or NULL. */
void port_address_init(struct port_address *port, uint8_t index, bool ethernet,
                       const union ibv_gid *address);

/* An address handle's attributes, resolved. It holds no pointers: send queues keep copies. */
struct path {
    union ibv_gid dgid;
    uint32_t flow_label;
    uint16_t dlid;
    uint8_t dest_port; /* NO_PORT if no port of the fabric has the address */
    uint8_t sl;
    bool global, multicast;
    bool remote; /* on another host, or in another fabric, at the IP address `dgid` */
    uint8_t sgid_index, hop_limit, traffic_class;
};

/* Returns 0, or -EINVAL for attributes that `from` cannot send with. The first destination that
 * leads nowhere draws a message. */
int path_resolve(struct path *path, const struct port_address *from,
                 const struct ibv_ah_attr *attr);

/* The index of `gid` in the port's table, or -1. */
int port_gid_index(const struct port_address *port, const union ibv_gid *gid);

static inline bool gid_equal(const union ibv_gid *a, const union ibv_gid *b)
{
    return a->global.interface_id == b->global.interface_id &&
           a->global.subnet_prefix == b->global.subnet_prefix;
}

enum { IPV4_IN_GID_AT = 12 };

union ibv_gid gid_of_ipv4(__be32 address);

struct gid_text {
    char text[INET6_ADDRSTRLEN];
};

/* As an IP address: 192.0.2.1 or fe80::1. */
struct gid_text gid_format(const union ibv_gid *gid);

bool gid_is_link_local(const union ibv_gid *gid);
bool gid_is_ipv4(const union ibv_gid *gid);
bool gid_is_multicast(const union ibv_gid *gid);
