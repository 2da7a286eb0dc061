/* The table of what each adapter does. */
#include "support/traits.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>

#include "support/harness.h"

/* The usual case, which an adapter's own values override. */
#define USUAL                                                                                      \
    .atomics = IBV_ATOMIC_HCA, .uc = true, .ud = true, .srq = true, .immediates = true,            \
    .rnr = true, .sqd = true, .too_many_cqs = ENOMEM, .oversized_queue = EINVAL,                   \
    .early_post = EINVAL, .too_many_sges = EINVAL, .receive_beside_srq = EINVAL

static const struct traits adapters[] = {
    {
        USUAL,
        .name = "native",
        .ethernet = true,
        .infiniband = true,
        .pci_vendor = "0x26176",
        .driver = "anyverbs",
        .hca_type = "anyverbs",
        .board_id = "anyverbs",
        .vendor_id = 0x026176,
        .part_id = 1,
        .max_cqe = 4194303,
        .max_qp_wr = 32768,
        .max_sge = 32,
        .max_send_sge = 32,
        .max_read_sge = 32,
        .send_with_inv = true,
        .xrc_and_windows = true,
        .most_inline = 1024,
        .cqes = {1, 15, 31, 127, 255, 511, 1023},
        .send_depths = {1, 15, 16, 100, 255, 256, 1000},
        .moderates = true,
        .error_lacks_opcode = true,
        .sends_show_immediate = true,
        .long_inline = EINVAL,
    },
    {
        USUAL,
        .name = "pvrdma",
        .ethernet = true,
        .pci_vendor = "0x15ad",
        .driver = "vmw_pvrdma",
        .hca_type = "VMW_PVRDMA",
        .board_id = "1",
        .vendor_id = 0x15ad,
        .part_id = 0x0820,
        .max_cqe = 262144,
        .max_qp_wr = 1024,
        .max_sge = 16,
        .max_send_sge = 16,
        .max_read_sge = 16,
        .uc = false,
        .ah_needs_grh = true,
        .qp_byte = 8,
        .cqes = {1, 16, 16, 128, 256, 256, 1024},
        .send_depths = {1, 16, 16, 128, 256, 256, 1024},
        .send_slots = FREED_ON_COMPLETION,
        .resize = EOPNOTSUPP,
    },
    {
        USUAL,
        .name = "mlx4",
        .ethernet = true,
        .infiniband = true,
        .pci_vendor = "0x15b3",
        .driver = "mlx4_core",
        .hca_type = "MT4099",
        .board_id = "MT_1090120019",
        .vendor_id = 0x02c9,
        .part_id = 0x1003,
        .max_cqe = 4194303,
        .max_qp_wr = 16351,
        .max_sge = 32,
        .max_send_sge = 32,
        .max_read_sge = 30,
        .send_with_inv = true,
        .xrc_and_windows = true,
        .most_inline = 1024,
        .never_reports_missed = true,
        .unknown_qp = UNKNOWN_QP_FAILS_THE_POLL,
        .qp_byte = 3,
        .cqes = {1, 15, 31, 127, 255, 511, 1023},
        /* WQEs of 64 bytes, so 33 spare ones. */
        .send_depths = {31, 31, 31, 223, 479, 479, 2015},
        .moderates = true,
        .arming_fires_for_older_entries = true,
        .vendor_error = VENDOR_SYNDROME,
        .error_lacks_opcode = true,
        .sends_lack_length = true,
        .sends_show_immediate = true,
        .early_post = 0,
        .too_many_sges = ENOMEM,
        .long_inline = ENOMEM,
        .receive_beside_srq = ENOMEM,
    },
    {
        .name = "cxgb4",
        .iwarp = true,
        .ethernet = true,
        .pci_vendor = "0x1425",
        .driver = "cxgb4",
        .hca_type = "T420-CR",
        .board_id = "1425.4401",
        .vendor_id = 0x1425,
        .part_id = 0x4401,
        .max_cqe = 65518,
        .max_qp_wr = 8190,
        .max_sge = 4,
        .max_send_sge = 17,
        .max_read_sge = 1,
        .atomics = IBV_ATOMIC_NONE,
        .send_with_inv = true,
        .most_inline = 280,
        .grants_most_inline = true,
        .never_reports_missed = true,
        .qp_byte = 2,
        .cqes = {15, 15, 31, 111, 255, 271, 1007},
        .send_depths = {15, 15, 31, 111, 255, 271, 1007},
        .overflow = OVERFLOW_FAILS_ONE_POLL,
        .poll_for_none = 1,
        .reset_keeps_entries = true,
        .flusher = FLUSHED_INTO_A_SOFTWARE_QUEUE,
        .flushes_receives_first = true,
        .vendor_error = VENDOR_RAW_STATUS,
        .sends_lack_length = true,
        .too_many_cqs = ENOMEM,
        .resize = EOPNOTSUPP,
        .oversized_queue = E2BIG,
        .post_in_error = EINVAL,
        .too_many_sges = EINVAL,
        .long_inline = EMSGSIZE,
    },
    {
        USUAL,
        .name = "rdmavt",
        .infiniband = true,
        .pci_vendor = "0x8086",
        .driver = "hfi1",
        .hca_type = "hfi1",
        .board_id = "Intel Omni-Path HFI 100 Series",
        .vendor_id = 0x1175,
        .part_id = 0x24f0,
        .max_cqe = 196607,
        .max_qp_wr = 16383,
        .max_sge = 96,
        .max_send_sge = 96,
        .max_read_sge = 96,
        .atomics = IBV_ATOMIC_GLOB,
        .unknown_qp = UNKNOWN_QP_IS_RETURNED,
        .qp_byte = 28,
        .cqes = {1, 15, 16, 100, 255, 256, 1000},
        .send_depths = {1, 15, 16, 100, 255, 256, 1000},
        .overflow = OVERFLOW_LOSES_THE_ENTRY,
        .reset_keeps_entries = true,
        .destroy_keeps_entries = true,
        .flushes_receives_first = true,
        .send_slots = FREED_ON_COMPLETION,
        .bad_lkey = EINVAL,
    },
    {
        USUAL,
        .name = "ehca",
        .infiniband = true,
        .pci_vendor = "0x1014",
        .driver = "ehca",
        .hca_type = "eHCA",
        .board_id = "IBM eHCA",
        .vendor_id = 0x5076,
        .part_id = 0,
        .max_cqe = 1048556,
        .max_qp_wr = 16383,
        .max_sge = 252,
        .max_send_sge = 252,
        .max_read_sge = 252,
        .atomics = IBV_ATOMIC_NONE,
        .caps_reads = true,
        .qp_byte = 31,
        .cqes = {44, 44, 44, 108, 300, 300, 1004},
        .send_depths = {1, 15, 16, 100, 255, 256, 1000},
        .overflow = OVERFLOW_IS_SILENT,
        .poll_for_none = -EINVAL,
        .flusher = FLUSHED_BY_THE_POLL,
        .vendor_error = VENDOR_EQUALS_STATUS,
        .too_many_cqs = ENOSPC,
        .resize = EFAULT,
        .receive_beside_srq = ENODEV,
    },
};

const struct traits *adapter(void)
{
    const char *name = getenv("ANYVERBS_MODEL");
    for (size_t i = 0; i < ARRAY_LENGTH(adapters); i++)
        if (!name || strcasecmp(name, adapters[i].name) == 0)
            return &adapters[i];
    FAIL("the tests know no model %s", name);
}

bool adapter_is(const char *name)
{
    return strcasecmp(adapter()->name, name) == 0;
}

bool adapter_has_type(enum ibv_qp_type type)
{
    if (type == IBV_QPT_UC)
        return adapter()->uc;
    return type != IBV_QPT_UD || adapter()->ud;
}
