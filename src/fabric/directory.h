/* The fabric directory, which one user owns. */
#pragma once

/* Opens `path`, making it with mode 0700 if need be. Refuses a directory that another user owns
 * or can write. Returns a close-on-exec descriptor, or -errno after saying why. */
int fabric_directory_open(const char *path);
