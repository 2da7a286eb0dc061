/* Surviving the truncation of a peer's file. Touching what has been cut off raises SIGBUS, so a
 * file that is not sealed against shrinking is mapped only while we can catch that. */
#pragma once

#include "link/shm/views.h"

/* Installs our handler, unless the program has a disposition of its own. Returns whether it is in
 * place. */
bool truncation_catch(void);

/* Until truncation_end(), a fault in `view` zeroes `*permit`, which cancels the restartable
 * sequence that took it. Returns false in a thread that blocks the signal. */
bool truncation_begin(const struct view *view, size_t *permit);

/* Returns whether there was a fault. */
bool truncation_end(void);
