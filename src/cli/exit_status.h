/* The statuses that are not a command's own. From 125 up they are those of env(1) and shells. */
#pragma once

enum {
    EXIT_CHECK_FAILED = 66,
    EXIT_OWN_FAILURE = 125,
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_BY_SIGNAL = 128, /* plus its number */
};
