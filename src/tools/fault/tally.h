/* How often the rules of --fault have fired. The processes of a run add to one tally, a file of the
 * fabric, and `anyverbs run` reports it. A process with no such parent keeps and reports its own.
 */
#pragma once

#include <stdatomic.h>

#include "base/settings.h"
#include "tools/fault/rule.h"
#include "tools/owned_file.h"

struct score {
    _Atomic uint64_t occasions, firings;
};

struct tally {
    uint64_t rules_hash;
    struct score scores[MAX_RULES];
};

/* The tally of a run that is going on with the same rules, or NULL. */
struct tally *tally_find(const struct settings *settings);

/* One that only fork children share, or NULL. */
struct tally *tally_create_own(void);

/* One for this process's descendants to find. Returns 0, or -errno after saying why. */
int tally_create(const struct settings *settings, struct owned_file *file);
