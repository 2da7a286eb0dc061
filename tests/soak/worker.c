/* Trades checked SENDs, WRITEs, READs and atomics with four neighbours, whoever they are just now.
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "soak/board.h"

enum {
    DEPTH = 8,
    SLOT_BYTES = 40 * KIB,
    AREA_BYTES = DEPTH * SLOT_BYTES,
    LOCAL_AT = 0,
    TARGET_AT = AREA_BYTES,
    RECEIVES_AT = 2 * AREA_BYTES,
    COUNTER_AT = 3 * AREA_BYTES,
    BYTES = COUNTER_AT + 4 * KIB,
};

static struct board *board;
static unsigned own_seat;
static uint32_t own_incarnation;
static uint64_t seed;

static struct edge {
    unsigned index;
    struct end *end;
    struct notice *ours;
    const struct notice *theirs;
    uint64_t generation;
    enum { OFFERED, CONNECTED, FAILED } phase;
    bool times_out; /* if its peer is killed, it is left to find that out by itself */
    struct progress {
        uint32_t posted, completed, sends, additions, receives_posted, receives_completed;
        struct work requests[DEPTH];
    } progress;
} edges[EDGES];

static uint64_t due_generation(const struct edge *edge)
{
    return generation_of(edge->index, own_incarnation,
                         board->seats[neighbour_of(own_seat, edge->index)].incarnation);
}

static bool may_fail(const struct edge *edge)
{
    return board->ending || due_generation(edge) != edge->generation ||
           board->seats[own_seat].incarnation != own_incarnation;
}

static uint64_t pattern_of(const struct edge *edge, uint32_t number)
{
    return edge->generation * 7919 + (uint64_t)number * 1009;
}

/* The receiver works it out too. */
static uint32_t send_length(const struct edge *edge, uint32_t number)
{
    uint64_t state = pattern_of(edge, number);
    return random_below(&state, SLOT_BYTES >> number % 12);
}

static void use_own_memory(struct end *end, bool shared)
{
    int file = shared ? memfd_create("soak", MFD_CLOEXEC) : -1;
    if (shared)
        OK(ftruncate(file, BYTES));
    void *memory = mmap(NULL, BYTES, PROT_READ | PROT_WRITE,
                        shared ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, file, 0);
    assert_ptr_not_equal(memory, MAP_FAILED);
    uint8_t *earlier = end->buffer;
    size_t earlier_bytes = end->mr->length;
    use_memory(end, memory, BYTES, FULL_ACCESS);
    OK(munmap(earlier, earlier_bytes));
    if (shared)
        close(file);
}

static void offer(struct edge *edge, const struct end *beside)
{
    edge->ours->offered = 0;
    edge->ours->ready = 0;
    edge->ours->receives = 0;
    edge->generation = due_generation(edge);
    edge->phase = OFFERED;
    edge->times_out = random_below(&seed, 16) == 0;
    edge->progress = (struct progress){0};
    /* Sixteen processes may share two processors, so the timeout is 0.27 s. */
    edge->end = make_end(SETUP(.beside = beside, .bytes = 1, .depth = DEPTH, .global = true,
                               .timeout = 16, .psn = random_below(&seed, 1 << 24)));
    use_own_memory(edge->end, random_below(&seed, 2));
    edge->ours->card = card_of(edge->end);
    edge->ours->has_atomics = adapter()->atomics != IBV_ATOMIC_NONE;
    edge->ours->offered = edge->generation;
}

static void withdraw(struct edge *edge)
{
    uint8_t *memory = edge->end->buffer;
    close_end(edge->end);
    OK(munmap(memory, BYTES));
    edge->end = NULL;
}

static void accept_offer(struct edge *edge)
{
    edge->end->remote = edge->theirs->card;
    /* It may have been rewritten meanwhile, for our successor. */
    if (edge->theirs->offered != edge->generation)
        return;
    bring_up(edge->end, IBV_QPS_RTS);
    edge->phase = CONNECTED;
    edge->ours->ready = edge->generation;
}

static void post(struct edge *edge, struct work work)
{
    struct progress *progress = &edge->progress;
    work.id = progress->posted;
    work.offset = LOCAL_AT + progress->posted % DEPTH * SLOT_BYTES;
    if (work.opcode == IBV_WR_SEND || work.opcode == IBV_WR_RDMA_WRITE)
        fill(edge->end->buffer + work.offset, work.length, work.swap);
    progress->requests[progress->posted % DEPTH] = work;
    if (try_post(edge->end, &work) == 0)
        progress->posted++;
    else
        CHECK(may_fail(edge), "seat %u: a send was refused", own_seat);
}

/* A work's `swap`, which these opcodes ignore, holds where its pattern starts. */
static void post_something(struct edge *edge)
{
    struct progress *progress = &edge->progress;
    unsigned choice = random_below(&seed, 3);
    if (choice == 0 && progress->sends < edge->theirs->receives) {
        uint32_t number = progress->sends++;
        post(edge, *WORK(.length = send_length(edge, number), .swap = pattern_of(edge, number)));
    } else if (choice == 1 && edge->ours->has_atomics && edge->theirs->has_atomics) {
        post(edge, *WORK(.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .remote_offset = COUNTER_AT,
                         .length = 8, .compare_add = 1));
    } else {
        struct work work = {.opcode = IBV_WR_RDMA_WRITE,
                            .remote_offset = TARGET_AT + progress->posted % DEPTH * SLOT_BYTES,
                            .length =
                                1 + random_below(&seed, SLOT_BYTES >> random_below(&seed, 12)),
                            .swap = random_below(&seed, UINT32_MAX)};
        post(edge, work);
        work.opcode = IBV_WR_RDMA_READ;
        post(edge, work);
    }
}

static void post_receives(struct edge *edge)
{
    struct progress *progress = &edge->progress;
    while (progress->receives_posted - progress->receives_completed < DEPTH) {
        uint32_t number = progress->receives_posted;
        if (try_post_recv(edge->end, number, RECEIVES_AT + number % DEPTH * SLOT_BYTES,
                          SLOT_BYTES)) {
            CHECK(may_fail(edge), "seat %u: a receive was refused", own_seat);
            return;
        }
        edge->ours->receives = ++progress->receives_posted;
    }
}

/* Returns whether the request succeeded. */
static bool check_order(struct edge *edge, const struct ibv_wc *wc, uint32_t *completed,
                        uint32_t posted)
{
    CHECK(*completed < posted && wc->wr_id == *completed,
          "seat %u on %s: request %lu completed (%s), with %u due and %u posted", own_seat,
          adapter()->name, wc->wr_id, ibv_wc_status_str(wc->status), *completed, posted);
    ++*completed;
    if (wc->status == IBV_WC_SUCCESS) {
        edge->ours->completions++;
        return true;
    }
    CHECK(may_fail(edge), "seat %u on %s: %s, though seat %u lives", own_seat, adapter()->name,
          ibv_wc_status_str(wc->status), neighbour_of(own_seat, edge->index));
    edge->phase = FAILED;
    return false;
}

static void take_completions(struct edge *edge)
{
    struct progress *progress = &edge->progress;
    const uint8_t *buffer = edge->end->buffer;
    struct ibv_wc wc;
    while (poll_one(edge->end->send_cq, &wc)) {
        const struct work *work = &progress->requests[progress->completed % DEPTH];
        if (!check_order(edge, &wc, &progress->completed, progress->posted))
            continue;
        if (work->opcode == IBV_WR_RDMA_READ)
            expect_filled(buffer + work->offset, work->length, work->swap);
        else if (is_atomic(work->opcode))
            assert_int_equal(load_word(buffer + work->offset), progress->additions++);
    }
    while (poll_one(edge->end->recv_cq, &wc)) {
        uint32_t number = progress->receives_completed;
        if (!check_order(edge, &wc, &progress->receives_completed, progress->receives_posted))
            continue;
        assert_int_equal(wc.byte_len, send_length(edge, number));
        expect_filled(buffer + RECEIVES_AT + number % DEPTH * SLOT_BYTES, wc.byte_len,
                      pattern_of(edge, number));
    }
}

/* Returns whether everything that was posted has completed. */
static bool wind_down(struct edge *edge)
{
    const struct progress *progress = &edge->progress;
    bool has_sends = progress->completed != progress->posted;
    if (edge->phase == CONNECTED && !(edge->times_out && has_sends)) {
        move_to(edge->end, IBV_QPS_ERR);
        edge->phase = FAILED;
    }
    return !has_sends && progress->receives_completed == progress->receives_posted;
}

static void tend(struct edge *edge)
{
    const struct progress *progress = &edge->progress;
    take_completions(edge);
    if (may_fail(edge)) {
        if (wind_down(edge))
            withdraw(edge);
    } else if (edge->phase == OFFERED && edge->theirs->offered == edge->generation) {
        accept_offer(edge);
    } else if (edge->phase == CONNECTED && edge->theirs->ready == edge->generation) {
        post_receives(edge);
        while (progress->posted - progress->completed + 2 <= DEPTH && !may_fail(edge))
            post_something(edge);
    }
}

void run_worker(struct board *shared, unsigned seat, uint32_t incarnation, uint64_t first_seed)
{
    board = shared;
    own_seat = seat;
    own_incarnation = incarnation;
    seed = first_seed;
    struct end *device = make_end(SETUP(.bytes = 1));
    for (unsigned i = 0; i < EDGES; i++)
        edges[i] = (struct edge){.index = i,
                                 .ours = &board->seats[seat].notices[i],
                                 .theirs = &board->seats[neighbour_of(seat, i)].notices[i ^ 1]};
    for (bool any_open = true; any_open; sleep_ms(1)) {
        bool ending = board->ending;
        any_open = !ending;
        for (struct edge *edge = edges; edge < edges + EDGES; edge++) {
            if (!edge->end && !ending)
                offer(edge, device);
            if (edge->end)
                tend(edge);
            any_open |= edge->end != NULL;
        }
    }
    close_end(device);
}
