#include "tools/check/check.h"

#include <errno.h>

int check_start(const struct settings *settings)
{
    return settings->check ? -EOPNOTSUPP : 0;
}

int check_begin_run(const struct settings *settings)
{
    return check_start(settings);
}

bool check_end_run(const struct settings *settings)
{
    return check_start(settings) != 0;
}
