/* Which fields of a completion each adapter fills, and with what. */
#include "support/support.h"

enum { UNTOUCHED = 0x5a5a5a5a, LENGTH = 100 };

static struct ibv_wc next_over_poison(struct ibv_cq *cq, enum ibv_wc_status status)
{
    struct ibv_wc wc;
    memset(&wc, UNTOUCHED & 0xff, sizeof(wc));
    AWAIT(poll_one(cq, &wc));
    assert_int_equal(wc.status, status);
    return wc;
}

static struct ibv_wc complete(enum ibv_wr_opcode opcode, uint32_t length)
{
    struct end *end = open_loop(SETUP());
    post_recv(end, 0, KIB, KIB);
    POST(end, .opcode = opcode, .length = length, .remote_offset = KIB);
    return next_over_poison(end->send_cq, IBV_WC_SUCCESS);
}

static struct ibv_wc flush(enum ibv_wr_opcode opcode)
{
    struct end *end = open_loop(SETUP());
    hold_sends(end);
    POST(end, .opcode = opcode, .length = LENGTH);
    move_to(end, IBV_QPS_ERR);
    return next_over_poison(end->send_cq, IBV_WC_WR_FLUSH_ERR);
}

static struct ibv_wc overfill_a_receive(void)
{
    struct end *end = open_loop(SETUP());
    post_recv(end, 0, KIB, LENGTH - 1);
    POST(end, .length = LENGTH);
    return next_over_poison(end->recv_cq, IBV_WC_LOC_LEN_ERR);
}

TEST(vendor_err)
{
    static const struct {
        uint32_t success, flush, too_long;
    } values[] = {
        [VENDOR_ZERO] = {0, 0, 0},
        [VENDOR_SYNDROME] = {UNTOUCHED, 0xf9, 0},
        [VENDOR_RAW_STATUS] = {0, 0x0c, 0x06},
        [VENDOR_EQUALS_STATUS] = {UNTOUCHED, 0, IBV_WC_LOC_LEN_ERR},
    };
    enum vendor_error rule = adapter()->vendor_error;
    assert_int_equal(complete(IBV_WR_SEND, LENGTH).vendor_err, values[rule].success);
    assert_int_equal(flush(IBV_WR_SEND).vendor_err, values[rule].flush);
    assert_int_equal(overfill_a_receive().vendor_err, values[rule].too_long);
}

TEST(opcode_on_an_error_entry)
{
    bool lacks = adapter()->error_lacks_opcode;
    assert_int_equal(flush(IBV_WR_RDMA_READ).opcode, lacks ? UNTOUCHED : IBV_WC_RDMA_READ);
    assert_int_equal(overfill_a_receive().opcode, lacks ? UNTOUCHED : IBV_WC_RECV);
}

TEST_EACH(byte_len_on_send_entries, RC_SEND, RC_WRITE, RC_READ, RC_SWAP, RC_ADD)
{
    enum ibv_wr_opcode opcode = opcode_of(variant);
    uint32_t length = is_atomic(opcode) ? 8 : LENGTH;
    bool lacks = adapter()->sends_lack_length && (variant == RC_SEND || variant == RC_WRITE);
    assert_int_equal(complete(opcode, length).byte_len, lacks ? UNTOUCHED : length);
}

TEST_EACH(with_imm_on_send_entries, RC_SEND, RC_SEND_IMM, RC_WRITE_IMM)
{
    enum ibv_wr_opcode opcode = opcode_of(variant);
    unsigned flag = has_immediate(opcode) ? IBV_WC_WITH_IMM : 0;
    assert_int_equal(complete(opcode, LENGTH).wc_flags, adapter()->sends_show_immediate ? flag : 0);
    if (adapter()->flusher == FLUSHED_BY_THE_POLL)
        assert_int_equal(flush(opcode).wc_flags, flag);
}

PAIR_TEST(remote_fault_at_the_requester)
{
    struct end *end = open_pair(SETUP());
    if (!is_requester())
        return;
    POST(end, .opcode = IBV_WR_RDMA_WRITE, .length = 8, .remote_offset = end->setup.bytes);
    expect_remote_failure(end, 0, IBV_WC_REM_ACCESS_ERR);
    expect_no_event(end);
}
