/* --fault and `anyverbs inject`. Each function that can fail returns 0, or -errno after saying why.
 */
#pragma once

#include "base/settings.h"

struct context;

/* In a process that uses the adapter. */
int fault_start(const struct settings *settings);
int fault_context_opened(struct context *context); /* says nothing */
void fault_context_closing(struct context *context);

/* In the anyverbs command. Preparing checks the rules, and may set variables. The other two go
 * round a run that it stays for. */
int fault_prepare(const struct settings *settings);
int fault_begin_run(const struct settings *settings);
void fault_end_run(void);

/* Takes rules, or the word "clear". */
int fault_inject(const struct settings *settings, const char *rule);
