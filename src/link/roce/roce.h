/* The RoCEv2 link, which reaches other hosts and, with --wire, this fabric too. */
#pragma once

#include "fabric/member.h"
#include "link/wire.h"

/* `local` reaches the fabric's members, and has the same client. `port` is any of the fabric's.
 * Returns 0, or -errno after saying why. */
int roce_link_create(struct member *member, struct link *local, const struct settings *settings,
                     const struct port_address *port, struct link **link);

/* Fails as roce_link_create() would, so that a command need not start. Leaves nothing open, and
 * empties a --pcap file that nobody is writing. */
int roce_try_settings(const struct settings *settings);
