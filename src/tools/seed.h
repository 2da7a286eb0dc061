/* The one seed of --chaos and --fault. */
#pragma once

#include "base/settings.h"

/* That of the settings, or else one that this process has chosen. Only while the tools start. */
uint64_t seed_of(const struct settings *settings);

/* Passes it on to this process's descendants. Returns 0, or -errno after saying why. */
int seed_export(const struct settings *settings);
