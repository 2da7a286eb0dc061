/* Why a QP waits, worked out from what it and its peer publish. */
#pragma once

#include <stdio.h>

#include "cli/inside/snapshot.h"

struct wait {
    const char *code; /* for programs; docs/inside.md lists them */
    bool is_trouble;  /* more than ordinary traffic or idleness */
    char text[384];
};

struct wait wait_of(const struct snapshot *snapshot, const struct seen_qp *qp);

/* A line for each of at most `limit` QPs, starting with `prefix`. */
void waits_print(const struct snapshot *snapshot, const char *prefix, bool only_trouble,
                 size_t limit, FILE *out);
