/* Tries a way of copying for real, between two sibling processes as a client and server are. */
#pragma once

#include "base/settings.h"

struct probe_result {
    const char *failed_step; /* NULL if the way works */
    int error;               /* a positive errno, or 0 if a signal ended the step */
    int signal;
};

struct probe_result probe_copy_way(enum copy_way way);
