/* Arithmetic that several benchmarks need. */
#pragma once

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static inline int compare_figures(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static inline void sort_figures(double *figures, size_t count)
{
    qsort(figures, count, sizeof *figures, compare_figures);
}

/* Of this process, in bytes. */
static inline double resident_memory(void)
{
    char line[128];
    FILE *statm = fopen("/proc/self/statm", "r");
    if (!statm || !fgets(line, sizeof line, statm))
        err(EXIT_FAILURE, "/proc/self/statm");
    (void)fclose(statm);

    char *second_field;
    (void)strtod(line, &second_field);
    return strtod(second_field, NULL) * getpagesize();
}
