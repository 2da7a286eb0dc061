/* Taking an end's QP through its states. */
#include "support/connect.h"

struct card card_of(const struct end *end)
{
    struct card card = {
        .address = (uintptr_t)end->buffer,
        .rkey = end->mr->rkey,
        .qpn = end->qp->qp_num,
        .psn = end->setup.psn,
        .qkey = QKEY,
        .lid = end->port.lid,
    };
    OK(ibv_query_gid(end->context, PORT, end->setup.gid_index, &card.gid));
    return card;
}

void trade_cards(struct end *end)
{
    struct card card = card_of(end);
    tell_peer(&card, sizeof(card));
    hear_peer(&end->remote, sizeof(end->remote));
}

struct ibv_ah_attr path_to_remote(const struct end *end)
{
    struct ibv_ah_attr path = {.dlid = end->remote.lid, .port_num = PORT};
    if (end->setup.global) {
        path.is_global = 1;
        path.grh.dgid = end->remote.gid;
        path.grh.sgid_index = (uint8_t)end->setup.gid_index;
        path.grh.hop_limit = 64;
    }
    return path;
}

struct ibv_qp_attr qp_attributes(const struct end *end, enum ibv_qp_state state)
{
    const struct setup *setup = &end->setup;
    return (struct ibv_qp_attr){
        .qp_state = state,
        .path_mtu = setup->mtu,
        .qkey = QKEY,
        .rq_psn = end->remote.psn,
        .sq_psn = setup->psn,
        .dest_qp_num = end->remote.qpn,
        .qp_access_flags = setup->access,
        .ah_attr = path_to_remote(end),
        .max_rd_atomic = setup->reads,
        .max_dest_rd_atomic = setup->reads,
        .min_rnr_timer = setup->rnr_timer,
        .port_num = PORT,
        .timeout = setup->timeout,
        .retry_cnt = setup->retries,
        .rnr_retry = setup->rnr_retries,
    };
}

int required_mask(enum ibv_qp_type type, enum ibv_qp_state state)
{
    bool connected = type != IBV_QPT_UD, reliable = type == IBV_QPT_RC;
    int mask = IBV_QP_STATE;
    if (state == IBV_QPS_INIT)
        mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | (connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
    if (state == IBV_QPS_RTR && connected)
        mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    if (state == IBV_QPS_RTR && reliable)
        mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    if (state == IBV_QPS_RTS)
        mask |= IBV_QP_SQ_PSN;
    if (state == IBV_QPS_RTS && reliable)
        mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    return mask;
}

void bring_up(struct end *end, enum ibv_qp_state state)
{
    for (enum ibv_qp_state next = query_qp(end).qp_state + 1; next <= state; next++) {
        struct ibv_qp_attr attributes = qp_attributes(end, next);
        OK(ibv_modify_qp(end->qp, &attributes, required_mask(end->setup.type, next)));
        if (next == IBV_QPS_RTS && end->setup.type == IBV_QPT_UD && !end->ah)
            end->ah = MADE(ibv_create_ah(end->pd, &attributes.ah_attr));
    }
}

void move_to(struct end *end, enum ibv_qp_state state)
{
    OK(ibv_modify_qp(end->qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE));
}

struct ibv_qp_attr query_qp(const struct end *end)
{
    struct ibv_qp_attr attributes;
    int mask = required_mask(end->setup.type, IBV_QPS_INIT) |
               required_mask(end->setup.type, IBV_QPS_RTR) |
               required_mask(end->setup.type, IBV_QPS_RTS);
    OK(ibv_query_qp(end->qp, &attributes, mask, &(struct ibv_qp_init_attr){0}));
    return attributes;
}

void connect_to_peer(struct end *end)
{
    move_to(end, IBV_QPS_RESET);
    trade_cards(end);
    bring_up(end, IBV_QPS_RTS);
    meet();
}

void connect_ends(struct end *one, struct end *other)
{
    move_to(one, IBV_QPS_RESET);
    move_to(other, IBV_QPS_RESET);
    one->remote = card_of(other);
    other->remote = card_of(one);
    bring_up(one, IBV_QPS_RTS);
    bring_up(other, IBV_QPS_RTS);
}

void hold_sends(struct end *end)
{
    move_to(end, adapter()->sqd ? IBV_QPS_SQD : IBV_QPS_RESET);
    bring_up(end, IBV_QPS_INIT);
}

void release_sends(struct end *end)
{
    bring_up(end, IBV_QPS_RTS);
    move_to(end, IBV_QPS_RTS);
}

void require_rnr(void)
{
    require(adapter()->rnr, "RNR retries");
}

void meet_unless_rnr(void)
{
    if (!adapter()->rnr)
        meet();
}
