/* `anyverbs ps`, `top` and `inspect`. Each returns the exit status. */
#pragma once

#include "cli/options.h"

extern const struct own_option ps_options[], top_options[], inspect_options[];

int ps_run(const struct options *options);
int top_run(const struct options *options);
int inspect_run(const struct options *options);
