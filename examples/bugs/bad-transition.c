/* Leaves an attribute out of the move to RTR. */
#include "endpoint.h"

int main(int argc, char **argv)
{
    bool fixed = wants_fix(argc, argv);
    struct endpoint end = {0};
    open_endpoint(&end);

    struct ibv_qp_attr attr = connection_to(&end, &end);
    int mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               IBV_QP_MAX_DEST_RD_ATOMIC;
    if (fixed)
        mask |= IBV_QP_MIN_RNR_TIMER;
    if (ibv_modify_qp(end.qp, &attr, mask) != 0)
        puts("the move failed");

    close_endpoint(&end);
}
