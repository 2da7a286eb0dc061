/* The RoCEv2 link, which reaches other hosts and, with --wire, this fabric too. */
#pragma once

#include "fabric/member.h"
#include "link/link.h"

/* `local` reaches the fabric's members, and has the same client. `port` is any of the fabric's.
 * Returns 0, or -errno after saying why. */
int roce_link_create(struct member *member, struct link *local, const struct settings *settings,
                     const struct port_address *port, struct link **link);

/* Fails as roce_link_create() would, so that a command need not start. Leaves nothing open, and
 * empties a --pcap file that nobody is writing. */
int roce_try_settings(const struct settings *settings);

/* Whether another fabric, or another program, takes RoCEv2 at an address of this host. */
bool roce_address_is_taken(const union ibv_gid *address);

/* For a route whose packets are simply lost when there is no room. */
extern const struct route_owner careless_route_owner;

/* These need no lock. */

/* Whether this is the link for a destination. Within the fabric, both ends decide alike. */
bool roce_carries(struct link *link, const struct path *path, uint32_t qpn);
const union ibv_gid *roce_address(struct link *link);

/* Readable when a shard that is at rest has work. The service thread then calls the second, and
 * polls. */
int roce_descriptor(struct link *link);
void roce_on_readable(struct link *link);

/* For a fork child, whose copies of the sockets would keep taking packets after the parent's end.
 */
void roce_abandon(struct link *link);

/* These need the shard's lock. */

/* Opens the shard's socket, as connect() does. Both also need the lock that keeps forks away.
 * Returns 0, or -errno after saying why. */
int roce_listen(struct link *link, unsigned shard);

/* Takes a PACKET_RELAYED that came over the local link. */
void roce_take_relayed(struct link *link, const struct packet *packet, const void *payload);
