/* Connections through librdmacm, each with an RC QP at both ends. The client prints "name value".
 *
 *     connections cm_rate|cm_held server|client
 */
#include <err.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/clock.h"

enum { IN_TURN = 2000, AT_ONCE = 10000, DESCRIPTOR_LIMIT = 1024, PORT = 7471, TIMEOUT_MS = 1000 };

#define MUST(call) ((call) ? err(EXIT_FAILURE, "%s", #call) : (void)0)

static struct rdma_event_channel *channel;
static struct sockaddr_in address;
static struct ibv_cq *cq;

/* Returns the event's id. */
static struct rdma_cm_id *next_event(enum rdma_cm_event_type *type)
{
    struct rdma_cm_event *event;
    MUST(rdma_get_cm_event(channel, &event));
    struct rdma_cm_id *id = event->id;
    *type = event->event;
    if (event->status)
        errx(EXIT_FAILURE, "%s with status %d", rdma_event_str(*type), event->status);
    rdma_ack_cm_event(event);
    return id;
}

static void await(enum rdma_cm_event_type expected)
{
    enum rdma_cm_event_type type;
    next_event(&type);
    if (type != expected)
        errx(EXIT_FAILURE, "%s came, not %s", rdma_event_str(type), rdma_event_str(expected));
}

static void add_qp(struct rdma_cm_id *id)
{
    MUST(!cq && !(cq = ibv_create_cq(id->verbs, 2 * AT_ONCE, NULL, NULL, 0)));
    struct ibv_qp_init_attr attr = {
        .send_cq = cq, .recv_cq = cq, .cap = {16, 16, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    MUST(rdma_create_qp(id, NULL, &attr));
}

static void serve(int count)
{
    struct rdma_cm_id *id;
    MUST(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
    MUST(rdma_bind_addr(id, (struct sockaddr *)&address));
    MUST(rdma_listen(id, 0));
    while (count > 0) {
        enum rdma_cm_event_type type;
        id = next_event(&type);
        if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
            struct ibv_recv_wr empty = {0};
            struct ibv_recv_wr *bad;
            add_qp(id);
            MUST(ibv_post_recv(id->qp, &empty, &bad));
            MUST(rdma_accept(id, NULL));
        } else if (type == RDMA_CM_EVENT_DISCONNECTED) {
            rdma_destroy_ep(id);
            count--;
        }
    }
}

static struct rdma_cm_id *connect_one(void)
{
    struct rdma_cm_id *id;
    MUST(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
    MUST(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, TIMEOUT_MS));
    await(RDMA_CM_EVENT_ADDR_RESOLVED);
    MUST(rdma_resolve_route(id, TIMEOUT_MS));
    await(RDMA_CM_EVENT_ROUTE_RESOLVED);
    add_qp(id);
    MUST(rdma_connect(id, NULL));
    await(RDMA_CM_EVENT_ESTABLISHED);
    return id;
}

static double connections_a_second(void)
{
    uint64_t start = clock_now();
    for (int i = 0; i < IN_TURN; i++) {
        struct rdma_cm_id *id = connect_one();
        MUST(rdma_disconnect(id));
        await(RDMA_CM_EVENT_DISCONNECTED);
        rdma_destroy_ep(id);
    }
    return (double)(IN_TURN * SECOND) / (double)(clock_now() - start);
}

static double connections_held(void)
{
    static struct rdma_cm_id *ids[AT_ONCE];
    for (int i = 0; i < AT_ONCE; i++)
        ids[i] = connect_one();
    int working = 0;
    for (int i = 0; i < AT_ONCE; i++) {
        struct ibv_send_wr empty = {.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
        struct ibv_send_wr *bad;
        struct ibv_wc wc;
        int polled;
        MUST(ibv_post_send(ids[i]->qp, &empty, &bad));
        while ((polled = ibv_poll_cq(cq, 1, &wc)) == 0)
            continue;
        working += polled == 1 && wc.status == IBV_WC_SUCCESS;
    }
    return working;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        errx(EXIT_FAILURE, "usage: connections cm_rate|cm_held server|client");
    bool in_turn = strcmp(argv[1], "cm_rate") == 0;
    MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTOR_LIMIT, DESCRIPTOR_LIMIT}));
    MUST(!(channel = rdma_create_event_channel()));
    address = (struct sockaddr_in){AF_INET, htons(PORT), {htonl(INADDR_LOOPBACK)}, {0}};
    if (strcmp(argv[2], "server") == 0)
        serve(in_turn ? IN_TURN : AT_ONCE);
    else
        printf("%s %.0f\n", argv[1], in_turn ? connections_a_second() : connections_held());
    return EXIT_SUCCESS;
}
