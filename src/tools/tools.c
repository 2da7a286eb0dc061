#include "tools/tools.h"

#include <errno.h>
#include <pthread.h>

#include "base/util.h"
#include "tools/chaos/chaos.h"
#include "tools/check/check.h"
#include "tools/fault/fault.h"
#include "tools/trace/trace.h"

static int start_error;

static void start_all(void)
{
    static int (*const starts[])(const struct settings *) = {check_start, chaos_start, trace_start,
                                                             fault_start};
    const struct settings *settings = settings_get();
    start_error = settings ? 0 : -EINVAL;
    for (size_t i = 0; i < ARRAY_LENGTH(starts) && !start_error; i++)
        start_error = starts[i](settings);
}

int tools_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_all);
    return start_error;
}
