#include "abi/private.h"

#include "abi/extension/operations.h"
#include "abi/view/tree.h"
#include "cm/operations.h"

const struct private_entry *anyverbs_private_entry(void)
{
    static const struct private_entry entry = {
        .extension = &extension_operations,
        .view_root = view_tree_root,
        .cm = &cm_operations,
    };
    return &entry;
}
