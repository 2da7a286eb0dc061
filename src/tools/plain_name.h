/* This process's name, safe to print. */
#pragma once

#include <errno.h>
#include <stddef.h>

struct plain_name {
    char text[64];
};

static inline struct plain_name plain_name(void)
{
    struct plain_name name = {""};
    const char *given = program_invocation_short_name;
    for (size_t i = 0; given[i] && i < sizeof name.text - 1; i++)
        name.text[i] = (char)(given[i] >= ' ' && given[i] <= '~' ? given[i] : '?');
    return name;
}
