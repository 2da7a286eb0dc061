/* Processes that share a benchmark: each is forked, pinned, and has a device of its own open. */
#pragma once

#include <err.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdlib.h>

#define MUST(call) ((call) ? err(EXIT_FAILURE, "%s", #call) : (void)0)

enum {
    MIB = 1 << 20,
    ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
};

struct party {
    unsigned rank, size;
    struct ibv_context *context;
    struct ibv_pd *pd;
};

/* Returns in `size` processes. If `pinned`, even ranks get the first CPU and odd ones the second.
 */
struct party party_start(unsigned size, bool pinned);
/* Sleeps until all have called it. */
void party_meet(void);
/* Returns only in rank 0, once the others have succeeded. */
void party_end(const struct party *party);

/* Zeroed memory. Shared memory is seen by the processes of a party that starts later. */
void *map_memory(size_t bytes, bool shared);

struct ibv_cq *make_cq(const struct party *party, int entries);
struct ibv_mr *make_region(const struct party *party, void *memory, size_t bytes);
struct ibv_qp *make_qp(const struct party *party, struct ibv_cq *cq, uint32_t depth);
void connect_qp(struct ibv_qp *qp, uint32_t remote_qpn);

void post_receive(struct ibv_qp *qp, const struct ibv_mr *mr, const void *memory, uint32_t bytes);
/* Signaled, with `memory` as its id, as for a receive. */
void post_message(struct ibv_qp *qp, const struct ibv_mr *mr, const void *memory, uint32_t bytes);
/* Spins for the next completion, which must be a success. */
struct ibv_wc next_completion(struct ibv_cq *cq);
