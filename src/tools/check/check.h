#pragma once

#include "base/settings.h"

/* Attaches the tool if the settings ask for it. Returns 0, or -errno after saying why. */
int check_start(const struct settings *settings);

/* For the anyverbs command, before it starts a program: vets the names to suppress, and sets the
 * variable by which the run's processes find their tally. Returns 0, or -errno after saying why. */
int check_begin_run(const struct settings *settings);

/* Afterwards: prints the summary, and returns whether any process reported an error. */
bool check_end_run(const struct settings *settings);
