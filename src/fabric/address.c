#include "fabric/address.h"

#include <errno.h>
#include <netinet/in.h>
#include <string.h>

#include "base/settings.h"

/* A locally administered EUI-64 whose last byte counts the ports from 1. */
#define GUID_BASE UINT64_C(0x026176fffe000000)
#define LINK_LOCAL_PREFIX UINT64_C(0xfe80000000000000)
#define IPV4_MAPPED_LOOPBACK UINT64_C(0x0000ffff7f000000)

enum { MAX_SL = 15, FLOW_LABEL_MASK = 0xfffff };

void port_address_init(struct port_address *port, uint8_t index, bool ethernet)
{
    unsigned number = index + 1U;
    *port = (struct port_address){
        .index = index,
        .ethernet = ethernet,
        .lid = (uint16_t)number,
        .guid = htobe64(GUID_BASE + number),
        .gid_count = ethernet ? 2 : 1,
    };
    port->gids[0].global.subnet_prefix = htobe64(LINK_LOCAL_PREFIX);
    port->gids[0].global.interface_id = port->guid;
    if (ethernet)
        port->gids[1].global.interface_id = htobe64(IPV4_MAPPED_LOOPBACK + number);
}

int port_gid_index(const struct port_address *port, const union ibv_gid *gid)
{
    for (unsigned index = 0; index < port->gid_count; index++)
        if (memcmp(port->gids[index].raw, gid->raw, sizeof gid->raw) == 0)
            return (int)index;
    return -1;
}

bool gid_is_ipv4(const union ibv_gid *gid)
{
    return gid->global.subnet_prefix == 0 && be64toh(gid->global.interface_id) >> 32 == 0xffff;
}

bool gid_is_multicast(const union ibv_gid *gid)
{
    return gid_is_ipv4(gid) ? IN_MULTICAST((uint32_t)be64toh(gid->global.interface_id))
                            : gid->raw[0] == 0xff;
}

static uint8_t port_with_number(unsigned number)
{
    return number >= 1 && number <= MAX_DEVICES ? (uint8_t)(number - 1) : NO_PORT;
}

static uint8_t port_with_gid(const union ibv_gid *gid)
{
    uint8_t index = port_with_number(gid->raw[sizeof gid->raw - 1]);
    if (index == NO_PORT)
        return NO_PORT;
    struct port_address candidate;
    port_address_init(&candidate, index, true);
    return port_gid_index(&candidate, gid) >= 0 ? index : NO_PORT;
}

/* Ethernet delivers by GID. InfiniBand delivers by LID, and the port then checks any GID. */
static uint8_t find_destination(const struct port_address *from, const struct ibv_ah_attr *attr)
{
    uint8_t by_lid = port_with_number(attr->dlid);
    if (!attr->is_global)
        return by_lid;
    uint8_t by_gid = port_with_gid(&attr->grh.dgid);
    return from->ethernet || by_gid == by_lid ? by_gid : NO_PORT;
}

int path_resolve(struct path *path, const struct port_address *from, const struct ibv_ah_attr *attr)
{
    const struct ibv_global_route *grh = &attr->grh;
    if (attr->port_num != 1 || attr->sl > MAX_SL)
        return -EINVAL;
    if (!attr->is_global && from->ethernet && attr->dlid == 0)
        return -EINVAL;
    bool multicast = attr->is_global && gid_is_multicast(&grh->dgid);
    if (attr->is_global &&
        (grh->sgid_index >= from->gid_count ||
         (!multicast && gid_is_ipv4(&from->gids[grh->sgid_index]) != gid_is_ipv4(&grh->dgid))))
        return -EINVAL;

    *path = (struct path){
        .dlid = attr->dlid,
        .dest_port = find_destination(from, attr),
        .sl = attr->sl,
        .multicast = multicast,
    };
    if (attr->is_global) {
        path->global = true;
        path->dgid = grh->dgid;
        path->flow_label = grh->flow_label & FLOW_LABEL_MASK;
        path->sgid_index = grh->sgid_index;
        path->hop_limit = grh->hop_limit;
        path->traffic_class = grh->traffic_class;
    }
    return 0;
}
