/* Addresses its peer by LID alone. That works on InfiniBand, and not on RoCE. */
#include "endpoint.h"

int main(int argc, char **argv)
{
    bool fixed = wants_fix(argc, argv);
    struct endpoint end = {0};
    open_endpoint(&end);

    struct ibv_qp_attr attr = connection_to(&end, &end);
    if (!fixed)
        attr.ah_attr = (struct ibv_ah_attr){.dlid = attr.ah_attr.dlid, .port_num = PORT};
    if (ibv_modify_qp(end.qp, &attr, RC_RTR_MASK) != 0)
        puts("the move failed");

    close_endpoint(&end);
}
