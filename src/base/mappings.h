/* What this process has mapped. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Returns 0 if all of the range is mapped and readable, and writable if that is asked; -EFAULT if
 * not; or another -errno. Touches no page. */
int mappings_check(uint64_t address, uint64_t length, bool writable);
