/* `anyverbs matrix`: one command on every model and several chaos seeds, under --check. */
#pragma once

#include "cli/options.h"

extern const struct own_option matrix_options[];

/* Returns the exit status. */
int matrix_run(const struct options *options);
