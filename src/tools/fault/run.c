/* What `anyverbs run` and `anyverbs env` do about faults. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/util.h"
#include "tools/fault/fault.h"
#include "tools/fault/tally.h"

static struct rule_list given;
static struct tally *tally;

static int set_variable(const char *name, const char *value)
{
    if (setenv(name, value, 1) == 0)
        return 0;
    log_message("cannot set %s: out of memory", name);
    return -ENOMEM;
}

int fault_begin_run(const struct settings *settings)
{
    tally = NULL;
    int error = rule_list_parse(settings->fault, settings->devices, &given);
    if (error || given.count == 0)
        return error;
    for (size_t i = 0; i < given.count && !error; i++)
        if (given.rules[i].target == ON_PACKET)
            error = set_variable("ANYVERBS_WIRE", "1");
    /* --chaos may have chosen a seed since the settings were read. */
    if (!error && !settings->chaos && rule_list_is_random(&given)) {
        char seed[32];
        (void)snprintf(seed, sizeof seed, "%" PRIu64, rule_list_seed(&given, settings));
        error = set_variable("ANYVERBS_SEED", seed);
    }
    return error || (tally = tally_create(settings)) ? error : -EIO;
}

void fault_end_run(UNUSED const struct settings *settings)
{
    for (size_t i = 0; i < given.count && tally; i++)
        rule_report(&given.rules[i], tally->scores[i].occasions, tally->scores[i].firings);
}
