/* A long run of empty polls yields the processor, which may then be away for milliseconds. */
#include <sched.h>

#include "support/support.h"

static _Thread_local struct end *sends_while_away;

EXPORT int sched_yield(void)
{
    struct end *end = sends_while_away;
    sends_while_away = NULL;
    if (end)
        POST(end, .opcode = IBV_WR_RDMA_WRITE, .remote_offset = 8, .length = 8);
    return 0;
}

TEST(the_poll_that_yields_returns_what_came_meanwhile)
{
    struct end *end = open_loop(SETUP());
    expect_working_locally(end, end);
    sends_while_away = end;
    struct ibv_wc wc;
    int polled = 0;
    for (uint64_t start = now_ms(); sends_while_away && now_ms() - start < PATIENCE_MS;)
        polled = ibv_poll_cq(end->send_cq, 1, &wc);
    assert_int_equal(polled, 1);
}
