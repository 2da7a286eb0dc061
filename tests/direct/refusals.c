/* Options under which nothing is mapped, even with --zero-copy. */
#include "direct/helpers.h"

PAIR_TEST(regions_keep_to_kernel_copies)
{
    uint32_t expected = getenv("ANYVERBS_CHECK") ? OBSTACLE_CHECK : OBSTACLE_COPY_SETTING;
    struct end *end = open_pair(SETUP());
    EXPECT_OBSTACLE(end->mr, expected);
    assert_false(is_adopted(end->buffer));
    use_memory(end, map_file(make_memfd(BYTES, true), BYTES, 0), BYTES, FULL_ACCESS);
    EXPECT_OBSTACLE(end->mr, expected);
    establish(end);
    transfer(end, IBV_WR_RDMA_WRITE, 0, BYTES);
    transfer(end, IBV_WR_RDMA_READ, 0, BYTES);
    assert_int_equal(count_mappings("of-the-test"), 1);
}
