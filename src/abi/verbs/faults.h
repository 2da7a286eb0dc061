/* What each verb that can fail asks first. If a rule fails the call, these set errno. */
#pragma once

#include "abi/verbs/conventions.h"
#include "tools/fault/calls.h"

static inline bool call_fails(enum target call, struct ibv_context *context)
{
    return as_errno(fault_call(call, context, NULL));
}

static inline bool qp_call_fails(enum target call, struct ibv_qp *qp)
{
    return as_errno(fault_call(call, qp->context, qp));
}
