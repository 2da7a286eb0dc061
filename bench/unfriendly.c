/* A workload that suits no fast path. Two processes each have a 1 GiB region of private memory and
 * four spinning threads on one CPU. Each sending thread fills a quarter of the receiver's region
 * with WRITEs of 64 bytes to 1 MiB, and announces each with a SEND. The receiving thread then
 * checks every byte. No byte is moved twice, so the caches help little. Prints "unfriendly GB/s".
 */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "party.h"

enum {
    THREADS = 4,
    WORDS = (1 << 30) / sizeof(uint64_t),
    WORDS_OF_A_THREAD = WORDS / THREADS,
    WINDOW = 64,
};

struct card {
    uint64_t address;
    uint32_t rkey, qpn;
};

struct worker {
    pthread_t thread;
    struct ibv_qp *qp;
    struct ibv_mr *region, *notes; /* a note says up to which word has been written */
    struct card remote;
    uint64_t first;
};

static uint64_t pattern(uint64_t index)
{
    return (index + 1) * 0x9e3779b97f4a7c15;
}

static void write_words(const struct worker *worker, uint64_t from, uint64_t count)
{
    uint64_t offset = from * sizeof(uint64_t);
    struct ibv_sge sge = {(uintptr_t)worker->region->addr + offset,
                          (uint32_t)(count * sizeof(uint64_t)), worker->region->lkey};
    struct ibv_send_wr wr = {.sg_list = &sge,
                             .num_sge = 1,
                             .opcode = IBV_WR_RDMA_WRITE,
                             .wr.rdma = {worker->remote.address + offset, worker->remote.rkey}};
    struct ibv_send_wr *bad;
    MUST(ibv_post_send(worker->qp, &wr, &bad));
}

static void *send_all(void *argument)
{
    const struct worker *worker = argument;
    uint64_t *notes = worker->notes->addr;
    uint64_t end = worker->first + WORDS_OF_A_THREAD;
    uint64_t posted = 0;
    uint64_t completed = 0;
    for (uint64_t at = worker->first; at < end; posted++) {
        if (posted - completed == WINDOW) {
            next_completion(worker->qp->send_cq);
            completed++;
        }
        uint64_t count = UINT64_C(8) << (pattern(at) >> 40) % 15;
        count = count < end - at ? count : end - at;
        write_words(worker, at, count);
        notes[posted % WINDOW] = at += count;
        post_message(worker->qp, worker->notes, &notes[posted % WINDOW], sizeof *notes);
    }
    for (; completed < posted; completed++)
        next_completion(worker->qp->send_cq);
    return NULL;
}

static void *check_all(void *argument)
{
    const struct worker *worker = argument;
    const uint64_t *words = worker->region->addr;
    const uint64_t *notes = worker->notes->addr;
    uint64_t at = worker->first;
    for (uint64_t taken = 0; at < worker->first + WORDS_OF_A_THREAD; taken++) {
        next_completion(worker->qp->recv_cq);
        for (uint64_t end = notes[taken % WINDOW]; at < end; at++)
            if (words[at] != pattern(at))
                errx(EXIT_FAILURE, "word %llu is wrong", (unsigned long long)at);
        post_receive(worker->qp, worker->notes, &notes[taken % WINDOW], sizeof *notes);
    }
    return NULL;
}

int main(void)
{
    struct card(*cards)[THREADS] = map_memory(2 * sizeof *cards, true);
    struct party party = party_start(2, true);
    bool sends = party.rank == 0;
    uint64_t *words = map_memory(WORDS * sizeof *words, false);
    for (uint64_t i = 0; i < WORDS; i++)
        words[i] = sends ? pattern(i) : 0;
    struct ibv_mr *region = make_region(&party, words, WORDS * sizeof *words);

    struct worker workers[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        uint64_t *notes = map_memory(WINDOW * sizeof *notes, false);
        workers[i] = (struct worker){.qp = make_qp(&party, make_cq(&party, WINDOW), 2 * WINDOW),
                                     .region = region,
                                     .notes = make_region(&party, notes, WINDOW * sizeof *notes),
                                     .first = i * WORDS_OF_A_THREAD};
        for (size_t note = 0; note < WINDOW; note++)
            post_receive(workers[i].qp, workers[i].notes, notes + note, sizeof *notes);
        cards[party.rank][i] = (struct card){(uintptr_t)words, region->rkey, workers[i].qp->qp_num};
        party_meet();
        workers[i].remote = cards[!party.rank][i];
        connect_qp(workers[i].qp, workers[i].remote.qpn);
    }

    party_meet();
    uint64_t start = clock_now();
    for (size_t i = 0; i < THREADS; i++)
        MUST(pthread_create(&workers[i].thread, NULL, sends ? send_all : check_all, &workers[i]));
    for (size_t i = 0; i < THREADS; i++)
        MUST(pthread_join(workers[i].thread, NULL));
    party_meet();
    double rate = (double)(WORDS * sizeof *words) / (double)(clock_now() - start);
    party_end(&party);
    printf("unfriendly %g\n", rate);
    return EXIT_SUCCESS;
}
