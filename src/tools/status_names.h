/* Completion statuses as verbs.h spells them, less their IBV_WC_. */
#pragma once

#include <infiniband/verbs.h>

#include "base/util.h"

/* Returns NULL past the last. */
static inline const char *status_name(unsigned status)
{
#define NAMED(name) [IBV_WC_##name] = #name
    static const char *const names[] = {
        NAMED(SUCCESS),           NAMED(LOC_LEN_ERR),
        NAMED(LOC_QP_OP_ERR),     NAMED(LOC_EEC_OP_ERR),
        NAMED(LOC_PROT_ERR),      NAMED(WR_FLUSH_ERR),
        NAMED(MW_BIND_ERR),       NAMED(BAD_RESP_ERR),
        NAMED(LOC_ACCESS_ERR),    NAMED(REM_INV_REQ_ERR),
        NAMED(REM_ACCESS_ERR),    NAMED(REM_OP_ERR),
        NAMED(RETRY_EXC_ERR),     NAMED(RNR_RETRY_EXC_ERR),
        NAMED(LOC_RDD_VIOL_ERR),  NAMED(REM_INV_RD_REQ_ERR),
        NAMED(REM_ABORT_ERR),     NAMED(INV_EECN_ERR),
        NAMED(INV_EEC_STATE_ERR), NAMED(FATAL_ERR),
        NAMED(RESP_TIMEOUT_ERR),  NAMED(GENERAL_ERR),
    };
#undef NAMED
    return status < ARRAY_LENGTH(names) ? names[status] : NULL;
}
