#include "tools/fault/fault.h"

#include <errno.h>

int fault_start(const struct settings *settings)
{
    return settings->fault[0] ? -EOPNOTSUPP : 0;
}
