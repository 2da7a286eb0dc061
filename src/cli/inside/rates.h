/* The screen of `anyverbs top`, as lines of text. */
#pragma once

#include <stdio.h>

#include "cli/inside/snapshot.h"

/* The rates between two snapshots, which may be the same, and at most `limit` QPs in trouble. */
void rates_print(const struct snapshot *before, const struct snapshot *now, size_t limit,
                 FILE *out);
