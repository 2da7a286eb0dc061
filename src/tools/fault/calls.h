/* Faults on the calls of the application. Each call asks first, under no lock. The answer is 0,
 * perhaps after a delay, or the -errno with which the call must fail, having done nothing. */
#pragma once

#include <infiniband/verbs.h>

#include "tools/fault/active.h"

/* `context` and `qp` may be NULL. */
int fault_call(enum target call, struct ibv_context *context, const struct ibv_qp *qp);
int fault_call_on_device(enum target call, struct ibv_device *device);

/* Posting, polling and arming ask nothing until a rule is on them. This then puts operations that
 * do into the context. Needs the control lock. */
void calls_watch_context(struct ibv_context *context);
