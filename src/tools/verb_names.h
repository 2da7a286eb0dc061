/* QP states and opcodes as verbs.h spells them, less their prefixes. */
#pragma once

#include "model/work_queue.h"

static inline const char *state_name(unsigned state)
{
    static const char *const names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
    return state < ARRAY_LENGTH(names) ? names[state] : "an unknown state";
}

static inline const char *opcode_name(unsigned opcode)
{
#define NAMED(name) [IBV_WR_##name] = #name
    static const char *const names[] = {
        NAMED(RDMA_WRITE),
        NAMED(RDMA_WRITE_WITH_IMM),
        NAMED(SEND),
        NAMED(SEND_WITH_IMM),
        NAMED(RDMA_READ),
        NAMED(ATOMIC_CMP_AND_SWP),
        NAMED(ATOMIC_FETCH_AND_ADD),
        NAMED(LOCAL_INV),
        NAMED(BIND_MW),
        NAMED(SEND_WITH_INV),
        NAMED(TSO),
        NAMED(ATOMIC_WRITE),
        [WR_FLUSH] = "FLUSH",
    };
#undef NAMED
    return opcode < ARRAY_LENGTH(names) && names[opcode] ? names[opcode] : "request";
}
