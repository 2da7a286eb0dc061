/* Long runs of small WRITEs to private memory, which change between kernel copies and the ring. */
#include <signal.h>

#include "direct/helpers.h"

enum { WORDS = BYTES / 8, BATCH = 64 };

static void write_all_words(struct end *end, uint64_t round)
{
    fill(end->buffer, BYTES, round);
    for (size_t word = 0; word < WORDS; word++) {
        bool last = word % BATCH == BATCH - 1;
        POST(end, .opcode = IBV_WR_RDMA_WRITE, .offset = word * 8, .remote_offset = word * 8,
             .length = 8, .unsignaled = !last);
        if (last)
            expect_done(end, 0);
    }
}

PAIR_TEST(every_word_arrives_in_order)
{
    struct end *end = open_pair(SETUP(.depth = BATCH));
    establish(end);
    for (uint64_t round = 0; round < 4; round++) {
        if (is_requester()) {
            write_all_words(end, round);
        } else {
            AWAIT(load_byte(end->buffer + BYTES - 1) != 0);
            expect_filled(end->buffer, BYTES, round);
            wipe(end->buffer, BYTES);
        }
        meet();
    }
    transfer(end, IBV_WR_RDMA_READ, 0, BYTES);
}

PAIR_TEST(a_target_that_was_stopped_first_holds_nothing_up)
{
    struct end *end = open_pair(SETUP(.depth = BATCH));
    establish(end);
    if (is_requester()) {
        signal_peer(SIGSTOP);
        write_all_words(end, 1);
        signal_peer(SIGCONT);
    }
    meet();
    expect_filled(end->buffer, BYTES, 1);
}
