/* How long the seeded tests run. `make soak` sets both variables. */
#pragma once

#include <stdint.h>
#include <stdlib.h>

static inline uint64_t number_from(const char *variable)
{
    const char *text = getenv(variable);
    return text ? strtoull(text, NULL, 10) : 1;
}

static inline uint64_t first_seed(void)
{
    return number_from("SOAK_SEED");
}

static inline unsigned rounds(unsigned in_short_form)
{
    return in_short_form * (unsigned)number_from("SOAK_FACTOR");
}
