/* `anyverbs doctor`: what works on this machine, and what to do about the rest. */
#pragma once

#include "base/settings.h"

/* Prints its findings. Returns whether anyverbs can run, however slowly. */
bool doctor_examine(const struct settings *settings);
