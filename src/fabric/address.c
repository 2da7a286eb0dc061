#include "fabric/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "base/log.h"
#include "base/settings.h"

/* A locally administered EUI-64 whose last byte counts the ports from 1. */
#define GUID_PREFIX UINT64_C(0x0261760000000000)
#define HOST_WITHOUT_ADDRESS 0xfffe0000U
#define LINK_LOCAL_PREFIX UINT64_C(0xfe80000000000000)

enum { MAX_SL = 15, FLOW_LABEL_MASK = 0xfffff, UNICAST_LIDS = 0xc000 };

static uint32_t host_number(const union ibv_gid *address)
{
    if (gid_is_ipv4(address))
        return (uint32_t)be64toh(address->global.interface_id);
    struct gid_text name = gid_format(address);
    return (uint32_t)hash_text(HASH_START, name.text);
}

/* Hosts differ in their GUIDs and LIDs, so that another's address is not taken for ours. */
void port_address_init(struct port_address *port, uint8_t index, bool ethernet,
                       const union ibv_gid *address)
{
    unsigned number = index + 1U;
    uint32_t host = address ? host_number(address) : HOST_WITHOUT_ADDRESS;
    unsigned lid_block = address ? 1 + host % (UNICAST_LIDS / MAX_DEVICES - 2) : 0;
    *port = (struct port_address){
        .index = index,
        .ethernet = ethernet,
        .on_network = address != NULL,
        .lid = (uint16_t)(lid_block * MAX_DEVICES + number),
        .guid = htobe64(GUID_PREFIX | (uint64_t)host << 8 | number),
        .gid_count = ethernet ? 2 : 1,
    };
    port->gids[0].global.subnet_prefix = htobe64(LINK_LOCAL_PREFIX);
    port->gids[0].global.interface_id = port->guid;
    if (ethernet)
        port->gids[IP_GID] = address ? *address : gid_of_ipv4(htobe32(INADDR_LOOPBACK + index));
}

union ibv_gid gid_of_ipv4(__be32 address)
{
    union ibv_gid gid = {.raw = {[10] = 0xff, [11] = 0xff}};
    memcpy(gid.raw + IPV4_IN_GID_AT, &address, sizeof address);
    return gid;
}

struct gid_text gid_format(const union ibv_gid *gid)
{
    struct gid_text name;
    bool ipv4 = gid_is_ipv4(gid);
    inet_ntop(ipv4 ? AF_INET : AF_INET6, gid->raw + (ipv4 ? IPV4_IN_GID_AT : 0), name.text,
              sizeof name.text);
    return name;
}

bool gid_is_link_local(const union ibv_gid *gid)
{
    return gid->global.subnet_prefix == htobe64(LINK_LOCAL_PREFIX);
}

int port_gid_index(const struct port_address *port, const union ibv_gid *gid)
{
    for (unsigned index = 0; index < port->gid_count; index++)
        if (gid_equal(&port->gids[index], gid))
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

static uint8_t port_with_gid(const struct port_address *from, const union ibv_gid *gid)
{
    const union ibv_gid *address = from->on_network ? &from->gids[IP_GID] : NULL;
    if (address && gid_equal(gid, address))
        return ANY_PORT;
    uint8_t index = port_with_number(gid->raw[sizeof gid->raw - 1]);
    if (index == NO_PORT)
        return NO_PORT;
    struct port_address candidate;
    port_address_init(&candidate, index, true, address);
    return port_gid_index(&candidate, gid) >= 0 ? index : NO_PORT;
}

/* Ethernet delivers by GID. InfiniBand delivers by LID, and the port then checks any GID. */
static uint8_t find_destination(const struct port_address *from, const struct ibv_ah_attr *attr)
{
    uint8_t by_lid = port_with_number(attr->dlid - (from->lid - from->index - 1U));
    if (!attr->is_global)
        return by_lid;
    uint8_t by_gid = port_with_gid(from, &attr->grh.dgid);
    return from->ethernet || by_gid == by_lid ? by_gid : NO_PORT;
}

static bool network_reaches(const struct port_address *from, const union ibv_gid *gid)
{
    const union ibv_gid *own = &from->gids[IP_GID];
    return from->on_network && gid_is_ipv4(own) == gid_is_ipv4(gid) &&
           gid_is_link_local(own) == gid_is_link_local(gid) && !gid_equal(gid, &(union ibv_gid){0});
}

static void explain_dead_end(const struct port_address *from, const struct path *path)
{
    static atomic_flag explained = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&explained))
        return;
    struct gid_text name = gid_format(&path->dgid);
    bool by_gid = path->global && (from->ethernet || port_with_number(path->dlid) != NO_PORT);
    if (!by_gid)
        (void)snprintf(name.text, sizeof name.text, "%u", path->dlid);
    log_message("no port of this fabric has the %s %s, so what is sent there is lost; %s",
                by_gid ? "GID" : "LID", name.text,
                from->on_network ? "between hosts, use GID index 1, which holds the --address"
                                 : "to reach another host, give both sides --address");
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
    if (path->dest_port == NO_PORT && !multicast) {
        path->remote = path->global && network_reaches(from, &path->dgid);
        if (!path->remote)
            explain_dead_end(from, path);
    }
    return 0;
}
