/* Queue pairs. */
#pragma once

#include "core/cq.h"
#include "core/requester.h"
#include "core/responder.h"
#include "core/srq.h"

struct qp {
    struct ibv_qp ibv;
    struct object object;
    struct event_source events;
    struct block send_block, recv_block;
    struct timer doom_timer;

    /* The rest is under the engine's lock. */
    alignas(CACHE_LINE) struct home home;
    struct published_qp *published;
    struct port_counters *counters;
    const struct port_address *port;
    struct srq *srq;
    uint32_t recv_pd;
    bool is_iwarp; /* see struct model_profile */
    struct route route;
    struct requester requester;
    struct responder responder;
    struct path path;
    struct ibv_qp_attr attr;
    struct model_qp driver; /* the model's own structure goes on from here */
};

static inline struct qp *qp_of(struct ibv_qp *qp)
{
    return CONTAINER_OF(qp, struct qp, ibv);
}

static inline struct qp *qp_of_driver(struct model_qp *driver)
{
    return CONTAINER_OF(driver, struct qp, driver);
}

/* All return 0 or -errno. */
int qp_create(struct pd *pd, struct ibv_qp_init_attr *request, struct qp **qp);
int qp_destroy(struct qp *qp);
int qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, unsigned mask);
int qp_query(struct qp *qp, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init_attr);
int qp_post_send(struct qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int qp_post_recv(struct qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

/* The rest need the engine's lock. */

/* Brings what peers see up to date. */
void qp_publish(struct qp *qp);

/* Moves the QP to ERR and flushes it. Replies that it owes for earlier requests still go out. */
void qp_enter_error(struct qp *qp);

/* Where a failed send leaves the QP: ERR if it is reliable, otherwise SQE. */
void qp_fail_send_queue(struct qp *qp);

/* Drops all work and completions, and leaves the QP as it was created. */
void qp_reset(struct qp *qp, bool destroying);
void qp_default_attributes(struct qp *qp);

/* See doom_qp in struct model_host. */
void qp_doom(struct model_qp *driver);

static inline void qp_raise(struct qp *qp, enum ibv_event_type type)
{
    event_raise(&qp->events, type);
}

static inline void qp_start_timer(struct qp *qp, struct timer *timer, uint64_t delay)
{
    engine_start_timer(home_engine(&qp->home), timer, delay);
}

static inline bool qp_is_reliable(const struct qp *qp)
{
    return qp->driver.type == IBV_QPT_RC;
}

static inline bool qp_can_send(const struct qp *qp)
{
    return qp->driver.state == IBV_QPS_RTS || qp->driver.state == IBV_QPS_SQD ||
           (qp->is_iwarp && qp->driver.state == IBV_QPS_RTR);
}

static inline bool qp_can_receive(const struct qp *qp)
{
    return qp->driver.state >= IBV_QPS_RTR && qp->driver.state != IBV_QPS_ERR;
}

/* A packet to the QP's connected peer. */
static inline struct packet qp_packet(const struct qp *qp, enum packet_opcode opcode, uint32_t psn)
{
    return (struct packet){
        .opcode = (uint8_t)opcode,
        .transport = (uint8_t)qp->driver.type,
        .mtu = (uint8_t)qp->attr.path_mtu,
        .dest_port = qp->path.dest_port,
        .dest_qpn = qp->route.dest_qpn,
        .source_qpn = qp->driver.qpn,
        .psn = psn,
    };
}

/* Returns what the link's send() does. */
static inline int qp_send_packet(struct qp *qp, const struct packet *packet,
                                 const struct iovec *pieces, int count)
{
    int error = qp->route.link->ops->send(&qp->route, packet, pieces, count);
    if (LIKELY(!error)) {
        qp->counters->sent_packets++;
        qp->counters->sent_bytes += packet->length;
    }
    return error;
}
