/* Every benchmark runs on the first two CPUs that it may use. */
#pragma once

#include <err.h>
#include <sched.h>
#include <stdlib.h>

static inline cpu_set_t allowed_cpus(void)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < 2)
        errx(EXIT_FAILURE, "two CPUs are needed");
    return allowed;
}

/* `which` has a bit for the first of them and one for the second. */
static inline void pin(const cpu_set_t *allowed, unsigned which)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    for (int cpu = 0; which; cpu++) {
        if (!CPU_ISSET(cpu, allowed))
            continue;
        if (which & 1)
            CPU_SET(cpu, &set);
        which >>= 1;
    }
    if (sched_setaffinity(0, sizeof set, &set) != 0)
        err(EXIT_FAILURE, "sched_setaffinity");
}
