#pragma once

#include <errno.h>
#include <stdlib.h>

#include "base/log.h"

/* Sets an environment variable. Returns 0, or -ENOMEM after saying why. */
static inline int variable_set(const char *name, const char *value)
{
    if (setenv(name, value, 1) == 0)
        return 0;
    log_message("cannot set %s: out of memory", name);
    return -ENOMEM;
}
