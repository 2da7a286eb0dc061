/* This host's addresses and network interfaces. Takes no lock. */
#pragma once

#include "base/settings.h"
#include "fabric/address.h"

enum { LOOPBACK_INTERFACE = 1 }; /* its index in every network namespace */

/* The index of the interface that has the address; 0 if none has; or -errno. */
int host_find_interface(const union ibv_gid *address);

/* The same for --address, but it says what is wrong, and 0 becomes -EADDRNOTAVAIL. */
int host_claim_interface(const union ibv_gid *address);

/* The largest path MTU whose packets the interface carries, as an enum ibv_mtu; or -errno. */
int host_path_mtu(unsigned interface);

/* The value of --address. */
static inline union ibv_gid host_address(const struct settings *settings)
{
    union ibv_gid gid;
    __builtin_memcpy(gid.raw, &settings->address, sizeof gid.raw);
    return gid;
}

/* Whether traffic within the fabric goes as RoCEv2. */
static inline bool host_wires_fabric(const struct settings *settings)
{
    return settings->wire || settings->pcap[0];
}
