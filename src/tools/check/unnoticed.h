/* Running a command from inside a program that must not notice. */
#pragma once

#include <stdio.h>

/* Returns all that the command printed, or NULL. Its environment is empty, so that it does not load
 * us. The caller has disabled cancellation. */
FILE *run_unnoticed(const char *const *words);
