/* libanyverbs.so.0, which programs link against. It holds no adapter, and only passes calls on. */
#include "abi/extension/operations.h"
#include "abi/private.h"
#include "abi/verbs/conventions.h"

/* It is NULL unless our libibverbs has been preloaded. */
#pragma weak anyverbs_private_entry

static bool is_offered(size_t offset)
{
    return anyverbs_private_entry && offset < anyverbs_private_entry()->extension->size;
}

#define PASS_ON(name, ...)                                                                         \
    as_errno(is_offered(offsetof(struct extension_operations, name))                               \
                 ? anyverbs_private_entry()->extension->name(__VA_ARGS__)                          \
                 : -EOPNOTSUPP)

EXPORT int anyverbs_arm_cq(struct ibv_cq *cq, int solicited_only, int *missed)
{
    return PASS_ON(arm_cq, cq, solicited_only, missed);
}

EXPORT int anyverbs_set_cq_callback(struct ibv_cq *cq, anyverbs_cq_callback *callback,
                                    void *argument)
{
    return PASS_ON(set_cq_callback, cq, callback, argument);
}

EXPORT int anyverbs_view_cq(struct ibv_cq *cq, struct anyverbs_cq_view *view, size_t size)
{
    return PASS_ON(view_cq, cq, view, size);
}
