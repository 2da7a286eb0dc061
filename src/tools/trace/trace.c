#include "tools/trace/trace.h"

#include <errno.h>

#include "base/util.h"

int trace_start(const struct settings *settings)
{
    return settings->trace[0] ? -EOPNOTSUPP : 0;
}

int trace_begin_run(const struct settings *settings)
{
    return trace_start(settings);
}

void trace_end_run(UNUSED const struct settings *settings)
{
}
