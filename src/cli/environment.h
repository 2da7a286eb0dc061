/* The environment that gives a program the adapter. */
#pragma once

#include <stdio.h>

#include "base/settings.h"

/* These return 0, or -errno after saying why. */

int environment_set(const char *name, const char *value);

/* Checks the fabric directory and the libraries, and sets the loader's variables in this process.
 * Doing so in a process that has inherited them changes nothing. */
int environment_prepare(const struct settings *settings);

/* Prints the loader's variables, and the settings that were given, as POSIX shell commands. */
void environment_print_exports(FILE *out);
