/* The verbs of libibverbs 1.0. Their structures differ from today's, so they cannot share code
 * with their namesakes. A program that old loads, and is told why it finds no device. */
#include "abi/stub.h"
#include "base/log.h"

#define OLD_VERSION(name, version) __asm__(".symver old_abi_" #name ", " #name "@" version);
#define OLD_VERB(stub, name) stub(old_abi_##name) OLD_VERSION(name, "IBVERBS_1.0")
#define STUB_RETURNS_NO_GUID(name) STUB(uint64_t, name, 0)

EXPORT void *old_abi_ibv_get_device_list(int *count);
void *old_abi_ibv_get_device_list(int *count)
{
    log_message("this program uses the ABI of libibverbs 1.0; rebuild it to see a device");
    if (count)
        *count = 0;
    errno = EOPNOTSUPP;
    return NULL;
}

// clang-format off
OLD_VERSION(ibv_get_device_list, "IBVERBS_1.0")

STUB_DOES_NOTHING(old_abi_ibv_register_driver)
OLD_VERSION(ibv_register_driver, "IBVERBS_1.1")

OLD_VERB(STUB_RETURNS_NO_GUID, ibv_get_device_guid)

OLD_VERB(STUB_DOES_NOTHING, ibv_ack_async_event)
OLD_VERB(STUB_DOES_NOTHING, ibv_ack_cq_events)
OLD_VERB(STUB_DOES_NOTHING, ibv_free_device_list)

OLD_VERB(STUB_RETURNS_NULL, ibv_alloc_pd)
OLD_VERB(STUB_RETURNS_NULL, ibv_create_ah)
OLD_VERB(STUB_RETURNS_NULL, ibv_create_cq)
OLD_VERB(STUB_RETURNS_NULL, ibv_create_qp)
OLD_VERB(STUB_RETURNS_NULL, ibv_create_srq)
OLD_VERB(STUB_RETURNS_NULL, ibv_get_device_name)
OLD_VERB(STUB_RETURNS_NULL, ibv_open_device)
OLD_VERB(STUB_RETURNS_NULL, ibv_reg_mr)

OLD_VERB(STUB_RETURNS_MINUS_ONE, ibv_close_device)
OLD_VERB(STUB_RETURNS_MINUS_ONE, ibv_get_async_event)
OLD_VERB(STUB_RETURNS_MINUS_ONE, ibv_get_cq_event)
OLD_VERB(STUB_RETURNS_MINUS_ONE, ibv_query_gid)
OLD_VERB(STUB_RETURNS_MINUS_ONE, ibv_query_pkey)

OLD_VERB(STUB_RETURNS_ERRNO, ibv_attach_mcast)
OLD_VERB(STUB_RETURNS_ERRNO, ibv_dealloc_pd)
OLD_VERB(STUB_RETURNS_ERRNO, ibv_dereg_mr)
OLD_VERB(STUB_RETURNS_ERRNO, ibv_destroy_ah)
OLD_VERB(STUB_RETURNS_ERRNO, ibv_destroy_cq)
OLD_VERB(STUB_RETURNS_ERRNO, ibv_destroy_qp)
OLD_VERB(STUB_RETURNS_ERRNO, ibv_destroy_srq)
OLD_VERB(STUB_RETURNS_ERRNO, ibv_detach_mcast)
OLD_VERB(STUB_RETURNS_ERRNO, ibv_modify_qp)
OLD_VERB(STUB_RETURNS_ERRNO, ibv_modify_srq)
OLD_VERB(STUB_RETURNS_ERRNO, ibv_query_device)
OLD_VERB(STUB_RETURNS_ERRNO, ibv_query_port)
OLD_VERB(STUB_RETURNS_ERRNO, ibv_query_qp)
OLD_VERB(STUB_RETURNS_ERRNO, ibv_query_srq)
OLD_VERB(STUB_RETURNS_ERRNO, ibv_resize_cq)
// clang-format on
