#include "tools/chaos/chaos.h"

#include <errno.h>

int chaos_start(const struct settings *settings)
{
    return settings->chaos ? -EOPNOTSUPP : 0;
}

int chaos_begin_run(const struct settings *settings)
{
    return chaos_start(settings);
}
