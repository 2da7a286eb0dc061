#include "tools/trace/trace.h"

#include <errno.h>

int trace_start(const struct settings *settings)
{
    return settings->trace[0] ? -EOPNOTSUPP : 0;
}
