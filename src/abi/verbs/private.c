#include "abi/private.h"

#include "abi/view/tree.h"

const struct private_entry *anyverbs_private_entry(void)
{
    static const struct private_entry entry = {
        .view_root = view_tree_root,
    };
    return &entry;
}
