/* --trace. Each function that can fail returns 0, or -errno after saying why. */
#pragma once

#include "base/settings.h"

/* In a process that uses the adapter. */
int trace_start(const struct settings *settings);

/* In the anyverbs command, around a run. Beginning prepares the file, and may set variables. */
int trace_begin_run(const struct settings *settings);
void trace_end_run(const struct settings *settings);
