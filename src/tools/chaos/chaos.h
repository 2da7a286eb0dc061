#pragma once

#include "base/settings.h"

/* Attaches the tool if the settings ask for it. Returns 0, or -errno after saying why. */
int chaos_start(const struct settings *settings);
