/* Checks that only one adapter makes. Each case runs on the model that its name begins with. */
#include "support/support.h"

TEST(mlx4_spare_send_slots_follow_the_wqe_size)
{
    /* WQEs of 128 and 2048 bytes. */
    assert_int_equal(open_end(SETUP(.depth = 100, .sges = 4))->granted.max_send_wr, 128 - 17);
    assert_int_equal(open_end(SETUP(.depth = 100, .inline_bytes = 1024))->granted.max_send_wr,
                     128 - 2);
}

TEST(mlx4_holds_a_send_posted_in_rtr)
{
    struct end *end = open_end(SETUP());
    end->remote = card_of(end);
    bring_up(end, IBV_QPS_RTR);
    POST(end, .opcode = IBV_WR_RDMA_WRITE);
    expect_no_wc(end->send_cq);
}

TEST(cxgb4_reads_into_one_sge)
{
    struct end *end = open_loop(SETUP(.sges = 2));
    struct ibv_sge sges[] = {sge_at(end, 0, 1), sge_at(end, 1, 1)};
    REFUSED(EINVAL, try_post(end, WORK(.opcode = IBV_WR_RDMA_READ, .sges = sges, .sge_count = 2)));
}

TEST(cxgb4_leaves_the_error_state_only_with_empty_queues)
{
    struct end *end = open_loop(SETUP());
    post_recv(end, 1, 0, 0);
    move_to(end, IBV_QPS_ERR);
    REFUSED(EINVAL,
            ibv_modify_qp(end->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE));
    expect_flushed(end->recv_cq, 1, 1);
    connect_ends(end, end);
    expect_working_locally(end, end);
}

TEST_EACH(rdmavt_refuses_responses_without_max_rd_atomic, RC_READ, RC_SWAP, RC_ADD)
{
    struct end *end = open_loop(SETUP(.reads = 0));
    REFUSED(EINVAL, try_post(end, WORK(.opcode = opcode_of(variant), .length = 8)));
    expect_working_locally(end, end);
}

TEST_EACH(rdmavt_atomic_needs_an_aligned_word, RC_SWAP, RC_ADD)
{
    struct end *end = open_loop(SETUP());
    enum ibv_wr_opcode opcode = opcode_of(variant);
    REFUSED(EINVAL, try_post(end, WORK(.opcode = opcode)));
    REFUSED(EINVAL, try_post(end, WORK(.opcode = opcode, .length = 7)));
    REFUSED(EINVAL, try_post(end, WORK(.opcode = opcode, .length = 8, .offset = 4)));
    POST(end, .opcode = opcode, .length = 8, .offset = 8);
    expect_done(end, 0);
}

TEST(rdmavt_refuses_an_address_handle_of_another_pd)
{
    struct end *end = open_loop(SETUP(.type = IBV_QPT_UD));
    struct ibv_pd *pd = MADE(ibv_alloc_pd(end->context));
    struct ibv_ah_attr path = path_to_remote(end);
    struct end borrower = *end;
    borrower.ah = MADE(ibv_create_ah(pd, &path));
    REFUSED(EINVAL, try_post(&borrower, WORK()));
    OK(ibv_destroy_ah(borrower.ah));
    OK(ibv_dealloc_pd(pd));
    expect_working_locally(end, end);
}

TEST(rdmavt_takes_no_cq_flags)
{
    struct end *end = open_end(SETUP());
    struct ibv_cq_init_attr_ex init = {.cqe = 1,
                                       .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
                                       .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN};
    NOT_MADE(EINVAL, ibv_create_cq_ex(end->context, &init));
    assert_int_equal(end->limits.max_cq, 131071);
}

TEST(ehca_refuses_a_datagram_to_qp_0)
{
    struct end *end = open_loop(SETUP(.type = IBV_QPT_UD));
    end->remote.qpn = 0;
    REFUSED(EINVAL, try_post(end, WORK()));
}

TEST(ehca_caps_outstanding_reads_in_silence)
{
    struct ibv_qp_attr attributes = query_qp(open_loop(SETUP(.reads = 200)));
    assert_int_equal(attributes.max_rd_atomic, 2);
    assert_int_equal(attributes.max_dest_rd_atomic, 2);
}

TEST(ehca_has_fewer_sges_on_ud)
{
    struct end *end = open_end(SETUP(.type = IBV_QPT_UD, .sges = 250));
    struct ibv_qp_init_attr init = qp_init_attributes(end);
    init.cap.max_send_sge++;
    NOT_MADE(EINVAL, ibv_create_qp(end->pd, &init));
}

TEST(ehca_srq_has_three_sges_and_no_uc)
{
    struct end *end = open_end(SETUP(.with_srq = true, .sges = 3));
    NOT_MADE(EINVAL, ibv_create_srq(end->pd, &(struct ibv_srq_init_attr){.attr = {1, 4, 0}}));
    struct ibv_qp_init_attr init = qp_init_attributes(end);
    init.qp_type = IBV_QPT_UC;
    NOT_MADE(EINVAL, ibv_create_qp(end->pd, &init));
}

TEST(ehca_flushes_only_after_earlier_entries_of_both_queues)
{
    struct end *end = open_loop(SETUP());
    complete_unpolled(end, 0, 1);
    post_recv(end, 1, 0, 0);
    move_to(end, IBV_QPS_ERR);
    expect_no_wc(end->recv_cq);
    expect_done(end, 0);
    expect_flushed(end->recv_cq, 1, 1);
}
