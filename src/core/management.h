/* QP 1: management datagrams between the members of a fabric, for the connection manager.
 * They are ordered, and lost only if the receiver ends or stops taking them. */
#pragma once

#include "core/engine.h"

enum { MAD_BYTES = 256 };

/* Both are called under the management lock, from any thread, and must not take the control lock.
 */
struct management_client {
    /* `mad` is a private copy, not yet validated. `port` is the device that it was sent to. */
    void (*receive)(struct management_client *client, uint32_t member, uint8_t port,
                    const void *mad);
    /* A member that we have sent to or heard from has exited, been killed or called exec. */
    void (*member_gone)(struct management_client *client, uint32_t member);
};

struct management {
    struct home home;
    struct management_client *client; /* while it is NULL, what arrives is dropped */
    struct correspondent *correspondents[MEMBER_SLOTS];
};

void management_init(struct adapter *adapter);
void management_close(struct management *management);

/* The management lock is an engine's: start timers on it, and release it with engine_unlock().
 * Returns NULL for the adapter of a fork's parent. The rest need it. */
static inline struct engine *management_lock(struct management *management)
{
    return engine_enter(&management->home);
}

/* Never blocks. Returns 0, -EHOSTUNREACH if nobody holds `member`, or -ENOMEM. */
int management_send(struct management *management, uint32_t member, uint8_t port, const void *mad);

struct answer management_on_packet(struct management *management, const struct packet *packet,
                                   const void *payload);
