#pragma once

#include "base/settings.h"

/* Attaches the tool if the settings ask for it. Returns 0, or -errno after saying why. */
int chaos_start(const struct settings *settings);

/* For the anyverbs command, before it starts a program: chooses a seed unless there is one, sets
 * its variable and prints it. Returns 0 or -errno. */
int chaos_prepare(const struct settings *settings);
