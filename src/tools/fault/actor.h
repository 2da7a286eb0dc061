/* The thread that takes in injected rules and carries out timed ones. It starts when first woken.
 * The service thread cannot do this: it is stopped and joined under the control lock. */
#pragma once

#include <stdbool.h>

#include "tools/fault/tally.h"

/* Under any lock. */
void actor_wake(void);
bool actor_is_running(void);
void actor_after_fork_in_child(void);

/* Puts a rule in force; see active_add(). */
int actor_adopt(const struct rule *rule, struct score *score, uint64_t seed);
