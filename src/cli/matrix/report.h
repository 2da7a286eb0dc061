/* What the matrix found, as a table and as JUnit XML. */
#pragma once

#include <stdio.h>

#include "cli/matrix/trial.h"

enum verdict { PASSED, SKIPPED, FAILED };

struct cell {
    const char *model;
    char variant[32]; /* "no chaos" or "seed N" */
    char *command_line;
    enum verdict verdict;
    char outcome[48]; /* a word or two for the table */
    struct trial_result result;
};

/* Cells are by model, then by variant. Only the first `done` have been run. */
struct grid {
    struct cell *cells;
    size_t models, variants, done;
};

/* Sets the verdict and outcome from the result. */
void cell_judge(struct cell *cell);

size_t grid_count(const struct grid *grid, enum verdict verdict);
void grid_print(const struct grid *grid, FILE *out);
void grid_write_junit(const struct grid *grid, FILE *out);
