/* The units in which people may give a time. */
#pragma once

#include <strings.h>

#include "base/clock.h"
#include "base/util.h"

/* In nanoseconds, or 0 if the first `length` bytes of `name` are no unit. */
static inline uint64_t duration_unit(const char *name, size_t length)
{
    static const struct {
        const char *name;
        uint64_t nanoseconds;
    } units[] = {
        {"ns", 1},     {"us", MICROSECOND}, {"\xc2\xb5s", MICROSECOND}, {"ms", MILLISECOND},
        {"s", SECOND}, {"m", 60 * SECOND},  {"min", 60 * SECOND},       {"h", 3600 * SECOND}};
    for (size_t i = 0; i < ARRAY_LENGTH(units); i++)
        if (strlen(units[i].name) == length && strncasecmp(name, units[i].name, length) == 0)
            return units[i].nanoseconds;
    return 0;
}
