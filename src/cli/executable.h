/* Commands that the loader will not give our libraries. */
#pragma once

/* Finds the command as execvp() would, and says why it will see no device, if so. */
void executable_warn_if_unreachable(const char *command);
