#include "tools/fault/fault.h"

#include <errno.h>

#include "base/util.h"

int fault_start(const struct settings *settings)
{
    return settings->fault[0] ? -EOPNOTSUPP : 0;
}

int fault_begin_run(const struct settings *settings)
{
    return fault_start(settings);
}

void fault_end_run(UNUSED const struct settings *settings)
{
}

int fault_inject(UNUSED const struct settings *settings, UNUSED const char *rule)
{
    return -EOPNOTSUPP;
}
