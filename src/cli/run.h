/* `anyverbs run` and `anyverbs env`. Each returns the exit status. */
#pragma once

#include "cli/options.h"

int run_program(const struct options *options);
int print_environment(const struct options *options);
