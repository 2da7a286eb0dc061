/* The specification's QP state machine: which moves exist, and which attributes each takes. */
#pragma once

#include <infiniband/verbs.h>

/* `mask` is ibv_modify_qp's. Returns 0 or -EINVAL. */
int qp_check_transition(enum ibv_qp_type type, enum ibv_qp_state from, enum ibv_qp_state to,
                        unsigned mask);

/* The same for iWARP, which needs only the peer's address. It clears from `mask` the attributes
 * that mean nothing there. */
int iwarp_check_transition(enum ibv_qp_state from, enum ibv_qp_state to, unsigned *mask);
