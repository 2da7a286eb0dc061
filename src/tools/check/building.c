/* Requests that the ibv_wr_* calls refuse before they are posted. */
#include "tools/check/checks.h"

/* Returns advice. */
static const char *explain(const struct qp *qp, enum building_fault fault, uint64_t number,
                           struct phrase *why)
{
    switch (fault) {
    case BUILT_UNASKED_OPCODE:
        *why = phrase("its send_ops_flags lack %s", opcode_name((unsigned)number));
        return "Give ibv_create_qp_ex the IBV_QP_EX_WITH_* flag of each operation that the QP "
               "uses.";
    case BUILT_NO_REQUEST:
        *why = phrase("an ibv_wr_set_* call comes before any request");
        return "Begin each request, with ibv_wr_send for example, before giving it data or an "
               "address.";
    case BUILT_DATA_TWICE:
        *why = phrase("a request is given its data twice");
        return "Give all of a request's buffers in one call, such as ibv_wr_set_sge_list.";
    case BUILT_TOO_MANY_SGES:
        return explain_too_many_sges(qp, (int64_t)number, why);
    case BUILT_TOO_MUCH_INLINE:
        *why = phrase("a request has %" PRIu64 " bytes inline, and max_inline_data is %u", number,
                      qp->inline_bytes);
        return "Send inline only up to the cap.max_inline_data that ibv_create_qp_ex gave.";
    case BUILT_INLINE_RESPONSE:
        *why = phrase("%s cannot have inline data", opcode_name((unsigned)number));
        return "Give a READ or an atomic a registered buffer, with ibv_wr_set_sge.";
    case BUILT_BAD_FLUSH:
        break;
    }
    *why = phrase("ibv_wr_flush has an unknown placement type or selectivity level");
    return "Use IBV_FLUSH_GLOBAL or IBV_FLUSH_PERSISTENT, and IBV_FLUSH_RANGE or IBV_FLUSH_MR.";
}

void check_building_refused(struct qp *qp, enum building_fault fault, uint64_t number)
{
    struct phrase why;
    const char *advice = explain(qp, fault, number, &why);
    report(FINDING(POST_REFUSED, advice, CALLED_HERE, QP_CREATED(qp)),
           "ibv_wr_complete will refuse this batch on QP %#x with EINVAL: %s", qp->ibv.qp_num,
           why.text);
}
