/* `anyverbs matrix`: one command on every model and several chaos seeds, under --check. */
#pragma once

#include "cli/options.h"

extern const struct own_option matrix_options[];
/* The names of those that it passes on to each run as they are. */
extern const char *const matrix_settings[];

/* Returns the exit status. */
int matrix_run(const struct options *options);
