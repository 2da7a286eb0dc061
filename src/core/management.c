#include "core/management.h"

#include <errno.h>

#include "core/adapter.h"

enum {
    /* CQs settle in the low shards first, so this one is seldom leased or contended. */
    MANAGEMENT_SHARD = SHARD_COUNT - 1,
    MAX_BACKLOG = 1 << 16,
};

struct correspondent {
    struct management *management;
    struct route route;
    struct list backlog;
    uint32_t backlog_count;
};

struct waiting_mad {
    struct list node;
    uint8_t port;
    char bytes[MAD_BYTES];
};

/* Only the member and the shard matter: the packet's opcode says that it is for QP 1. */
static uint32_t management_qpn(uint32_t member)
{
    return qpn_make(member, MANAGEMENT_SHARD, 0);
}

static int send_now(struct route *route, uint8_t port, const void *mad)
{
    struct packet packet = {
        .opcode = PACKET_MAD,
        .transport = IBV_QPT_UD,
        .dest_port = port,
        .length = MAD_BYTES,
        .dest_qpn = route->dest_qpn & QPN_MASK,
        .source_qpn = route->source_qpn,
    };
    int error = route->link->ops->send(route, &packet, &(struct iovec){(void *)mad, MAD_BYTES}, 1);
    route->link->ops->flush(route);
    return error;
}

static void drop_backlog(struct correspondent *correspondent)
{
    LIST_FOR_EACH (node, &correspondent->backlog)
        free(CONTAINER_OF(node, struct waiting_mad, node));
    list_init(&correspondent->backlog);
    correspondent->backlog_count = 0;
}

static void on_writable(struct route *route)
{
    struct correspondent *correspondent = CONTAINER_OF(route, struct correspondent, route);
    LIST_FOR_EACH (node, &correspondent->backlog) {
        struct waiting_mad *mad = CONTAINER_OF(node, struct waiting_mad, node);
        if (send_now(route, mad->port, mad->bytes) == -EAGAIN)
            return;
        list_remove(node);
        correspondent->backlog_count--;
        free(mad);
    }
}

static void on_member_gone(struct route *route, UNUSED struct answer answer)
{
    struct correspondent *correspondent = CONTAINER_OF(route, struct correspondent, route);
    struct management_client *client = correspondent->management->client;
    drop_backlog(correspondent);
    if (client)
        client->member_gone(client, qpn_member(route->dest_qpn));
}

static struct correspondent *find_correspondent(struct management *management, uint32_t member)
{
    static const struct route_owner owner = {.answered = on_member_gone, .writable = on_writable};
    struct correspondent *correspondent = management->correspondents[member];
    if (correspondent || !(correspondent = calloc(1, sizeof *correspondent)))
        return correspondent;
    const struct adapter *adapter = home_adapter(&management->home);
    correspondent->management = management;
    route_init(&correspondent->route, adapter->link, &owner,
               management_qpn(adapter->member.roster.member));
    correspondent->route.dest_qpn = management_qpn(member);
    list_init(&correspondent->backlog);
    management->correspondents[member] = correspondent;
    return correspondent;
}

int management_send(struct management *management, uint32_t member, uint8_t port, const void *mad)
{
    if (member >= MEMBER_SLOTS)
        return -EHOSTUNREACH;
    struct correspondent *correspondent = find_correspondent(management, member);
    if (!correspondent || correspondent->backlog_count == MAX_BACKLOG)
        return -ENOMEM;
    int error = correspondent->backlog_count ? -EAGAIN : send_now(&correspondent->route, port, mad);
    if (error != -EAGAIN)
        return error ? -EHOSTUNREACH : 0;

    struct waiting_mad *waiting = malloc(sizeof *waiting);
    if (!waiting)
        return -ENOMEM;
    waiting->port = port;
    memcpy(waiting->bytes, mad, MAD_BYTES);
    list_append(&correspondent->backlog, &waiting->node);
    correspondent->backlog_count++;
    return 0;
}

struct answer management_on_packet(struct management *management, const struct packet *packet,
                                   const void *payload)
{
    uint32_t member = qpn_member(packet->source_qpn);
    if (qpn_shard(packet->dest_qpn) != MANAGEMENT_SHARD || packet->length != MAD_BYTES ||
        !management->client)
        return (struct answer){.kind = ANSWER_NONE};

    /* A route back is how we learn of the sender's end. */
    struct correspondent *correspondent = find_correspondent(management, member);
    if (correspondent)
        correspondent->route.link->ops->connect(&correspondent->route);
    char mad[MAD_BYTES];
    memcpy(mad, payload, sizeof mad);
    management->client->receive(management->client, member, packet->dest_port, mad);
    return (struct answer){.kind = ANSWER_ACCEPTED};
}

void management_init(struct adapter *adapter)
{
    atomic_init(&adapter->management.home.shard, &adapter->shards[MANAGEMENT_SHARD]);
}

void management_close(struct management *management)
{
    for (unsigned member = 0; member < MEMBER_SLOTS; member++) {
        struct correspondent *correspondent = management->correspondents[member];
        if (correspondent) {
            correspondent->route.link->ops->disconnect(&correspondent->route);
            drop_backlog(correspondent);
            free(correspondent);
        }
    }
}
