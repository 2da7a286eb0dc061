/* From return addresses to functions, files and lines. */
#pragma once

#include <stdio.h>

#include "tools/check/stack.h"

/* Prints the program's frames, a line each, up to main(). It runs addr2line, and without that
 * gives each frame's file and offset. */
void symbols_print(FILE *out, const struct stack *stack);
