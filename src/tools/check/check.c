#include "tools/check/check.h"

#include <errno.h>

int check_start(const struct settings *settings)
{
    return settings->check ? -EOPNOTSUPP : 0;
}
