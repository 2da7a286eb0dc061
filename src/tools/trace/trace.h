/* --trace. Each function that can fail returns 0, or -errno after saying why. */
#pragma once

#include "base/settings.h"

/* In a process that uses the adapter. */
int trace_start(const struct settings *settings);

/* In the anyverbs command, before and after a run. */
int trace_prepare(const struct settings *settings);
void trace_end_run(const struct settings *settings);
