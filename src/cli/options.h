/* The command line's options, made from the table of settings. */
#pragma once

#include <stdio.h>

#include "base/settings.h"

struct options {
    bool help;
    struct settings settings;
    char **operands; /* what follows the options; ends with NULL */
};

/* Reads the options after argv[0], and the variables of those that are absent. Each value that
 * was given either way ends up in its variable, in clean form. Returns 0, or -errno after saying
 * why. */
int options_parse(int argc, char **argv, struct options *options);

void options_print_help(FILE *out);
