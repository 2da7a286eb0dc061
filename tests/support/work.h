/* Posting work requests. */
#pragma once

#include "support/end.h"

struct work {
    enum ibv_wr_opcode opcode;
    uint64_t id;
    size_t offset, remote_offset; /* into the two ends' buffers */
    uint32_t length;
    struct ibv_sge *sges; /* when given, in place of offset and length */
    int sge_count;
    unsigned flags;
    bool unsignaled;
    uint32_t immediate;
    uint64_t compare_add, swap;
};

/* A signaled SEND with these fields changed. */
#define WORK(...) (&(struct work){.opcode = IBV_WR_SEND, __VA_ARGS__})
#define POST(end, ...) OK(try_post(end, WORK(__VA_ARGS__)))

struct ibv_sge sge_at(const struct end *end, size_t offset, uint32_t length);
/* The request points to `sge`, which is filled in. */
struct ibv_send_wr build_request(const struct end *end, const struct work *work,
                                 struct ibv_sge *sge);

/* These return the errno, having checked bad_wr. Receives go to the end's SRQ if it has one. */
int try_post(const struct end *end, const struct work *work);
int try_post_scatter(const struct end *end, uint64_t id, struct ibv_sge *sges, int count);
int try_post_recv(const struct end *end, uint64_t id, size_t offset, uint32_t length);
void post_recv(const struct end *end, uint64_t id, size_t offset, uint32_t length);
/* For a QP that may have failed by now. Returns false only if it has, and the adapter takes no
 * posts then. */
bool post_unless_failed(const struct end *end, const struct work *work);

bool is_atomic(enum ibv_wr_opcode opcode);
bool is_send(enum ibv_wr_opcode opcode);
bool has_immediate(enum ibv_wr_opcode opcode);
bool takes_receive(enum ibv_wr_opcode opcode);
