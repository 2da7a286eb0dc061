/* The output of `anyverbs ps --json`. Its keys are released: add to them, and change none. */
#pragma once

#include <stdio.h>

#include "cli/inside/snapshot.h"

void snapshot_print_json(const char *fabric, const struct snapshot *snapshot, FILE *out);
