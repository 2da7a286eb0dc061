#include "tools/chaos/chaos.h"

#include <errno.h>

int chaos_start(const struct settings *settings)
{
    return settings->chaos ? -EOPNOTSUPP : 0;
}
