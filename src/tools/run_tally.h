/* What `anyverbs run` has its processes count in, to report it at the end. */
#pragma once

#include "base/shortage.h"
#include "base/variable.h"
#include "tools/owned_file.h"

/* Descendants give the value of `variable` to owned_file_join(). Returns 0, or -errno after saying
 * why. */
static inline int run_tally_create(struct owned_file *tally, const char *fabric,
                                   const char *variable, size_t bytes)
{
    owned_files_sweep(fabric, "tally-", NULL);
    int error = owned_file_create(tally, fabric, "tally-", bytes);
    return error ? log_failure(error, "cannot keep a tally in '%s'", fabric)
                 : variable_set(variable, tally->path);
}
