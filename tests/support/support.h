/* Everything that a verbs test needs. */
#pragma once

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/connect.h"
#include "support/end.h"
#include "support/expect.h"
#include "support/harness.h"
#include "support/pattern.h"
#include "support/system.h"
#include "support/traits.h"
#include "support/transfer.h"
#include "support/work.h"
