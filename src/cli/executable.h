/* What a program's file says of it. */
#pragma once

#include <stdbool.h>

/* Finds the command as execvp() would, and says why it will see no device, if so. */
void executable_warn_if_unreachable(const char *command);

/* Whether the file starts as a binary or a script does. */
bool executable_is_at(const char *path);
