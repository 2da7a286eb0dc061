/* The interface between core and the adapter models.
 *
 * A model has two halves. Its device half writes completions into a ring, in that adapter's own
 * bytes. Its driver half posts, polls, arms, resizes and cleans, and owns wr_ids, the retiring of
 * slots and flushing. Core runs the work queues and never asks which model it has.
 *
 * Every call, in either direction, is made under the lock that covers the CQ or QP and all that
 * it shares a QP with. Functions return 0 or -errno unless they say otherwise. */
#pragma once

#include "fabric/arena.h"
#include "fabric/published.h"
#include "model/work_queue.h"

struct model;
struct model_cq;
struct model_qp;

/* What a model may ask of core. */
struct model_host {
    /* Zeroed, published memory. Only for create, resize and destroy calls. */
    int (*allocate)(struct model_cq *cq, size_t bytes, struct block *block);
    void (*free)(struct model_cq *cq, struct block *block);

    /* Queues a completion event on the CQ's channel, if it has one. */
    void (*cq_event)(struct model_cq *cq);
    /* Queues IBV_EVENT_CQ_ERR. */
    void (*cq_error)(struct model_cq *cq);
    /* The CQ's one timer, which calls the model's cq_timer(). */
    void (*start_cq_timer)(struct model_cq *cq, uint64_t nanoseconds);
    void (*stop_cq_timer)(struct model_cq *cq);
    /* Soon after this call returns, queues IBV_EVENT_QP_FATAL and puts the QP in error. */
    void (*doom_qp)(struct model_qp *qp);
};

/* A model's own CQ structure starts with this. */
struct model_cq {
    const struct model_host *host;
    struct model_qp *const *qps; /* this process's, by qpn_local(); NULL where there is none */
    uint32_t number;
    bool ignore_overrun;
    /* The model sets these. Core reports `entries` as the CQ's size and publishes the ring. */
    uint32_t entries;
    struct block ring;
};

/* A model's own QP structure starts with this. Only core writes it. */
struct model_qp {
    const struct model *model;
    uint32_t qpn;
    enum ibv_qp_type type;
    enum ibv_qp_state state;
    bool signal_all;
    struct model_cq *send_cq, *recv_cq;
    struct work_queue *send_queue;
    struct work_queue *recv_queue; /* its own, or its SRQ's */
};

/* What the device reports: each receive, and each send that is signaled or fails. */
struct completion {
    struct model_qp *qp;
    uint64_t cookie;
    uint32_t index; /* the WQE's position, or its slot in a shared receive queue */
    bool is_send, solicited;
    uint8_t status; /* enum ibv_wc_status */
    uint8_t fault;  /* enum access_fault, where a local key was the cause */
    uint8_t opcode; /* enum ibv_wc_opcode */
    uint8_t flags;  /* enum ibv_wc_flags */
    uint8_t sl;
    uint16_t slid;
    uint32_t length;
    __be32 immediate;
    uint32_t source_qpn;
};

#define BIT_FOR(value) (1U << (value))

struct model_profile {
    enum ibv_node_type node_type;
    enum ibv_transport_type transport;
    bool ethernet;                 /* unless --link-layer says otherwise */
    struct ibv_device_attr device; /* ids, limits and flags; core adds the GUIDs */
    uint32_t opcodes;              /* BIT_FOR each enum ibv_wr_opcode */
    uint32_t cq_flags;             /* those of ibv_create_cq_ex that it takes */
};

struct model {
    const char *name;
    struct model_profile profile;
    size_t cq_bytes, qp_bytes; /* of its own structures, which core allocates zeroed */

    /* The device half. */
    void (*complete)(struct model_cq *cq, const struct completion *completion);
    void (*cq_timer)(struct model_cq *cq);

    /* The driver half: completion queues. */
    int (*cq_create)(struct model_cq *cq, int entries);
    void (*cq_destroy)(struct model_cq *cq);
    int (*cq_resize)(struct model_cq *cq, int entries);
    int (*cq_moderate)(struct model_cq *cq, uint16_t count, uint16_t period_us); /* optional */
    int (*cq_poll)(struct model_cq *cq, int count, struct ibv_wc *wc); /* returns how many */
    void (*cq_arm)(struct model_cq *cq, bool solicited_only);

    /* The driver half: work queues. The posts take a chain and set `bad` on failure. */
    /* Refuses what the adapter would, or raises `cap` to what the QP gets. */
    int (*qp_grant)(struct ibv_qp_init_attr *request);
    int (*post_send)(struct model_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
    int (*post_recv)(struct model_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
    int (*post_srq_recv)(struct work_queue *queue, struct ibv_recv_wr *wr,
                         struct ibv_recv_wr **bad);
    /* The QP is in ERR, or in SQE where only sends flush. Called again after each later post. */
    void (*qp_flush)(struct model_qp *qp);
    /* The QP is being reset or destroyed. Core then empties its own queues. */
    void (*qp_clean)(struct model_qp *qp);
};

/* The model that this process's devices have. */
const struct model *model_in_use(void);
