#pragma once

#include "base/settings.h"

/* Attaches the tool if the settings ask for it. Returns 0, or -errno after saying why. */
int check_start(const struct settings *settings);
