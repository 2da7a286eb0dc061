/* How our other libraries reach the process's one copy of the adapter, which is in libibverbs. */
#pragma once

#include "base/util.h"

struct cm_operations;

/* Not a stable interface: the libraries of one build are always loaded together. */
struct private_entry {
    /* Stays first: the link library, which uses only this, may come from another build. */
    const struct extension_operations *extension;
    /* See view_tree_root(). */
    const char *(*view_root)(void);
    const struct cm_operations *cm;
};

EXPORT const struct private_entry *anyverbs_private_entry(void);
