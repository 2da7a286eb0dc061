/* The statuses of anyverbs' own failures, which are those of env(1). */
#pragma once

enum { EXIT_OWN_FAILURE = 125, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };
