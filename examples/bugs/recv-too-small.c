/* Leaves no room for the GRH in front of a datagram. */
#include "endpoint.h"

int main(int argc, char **argv)
{
    bool fixed = wants_fix(argc, argv);
    enum { BYTES = 64 };
    struct endpoint sender = {.datagrams = true};
    struct endpoint receiver = {.datagrams = true};
    open_pair(&sender, &receiver);
    struct ibv_ah_attr address = address_of(&receiver);
    struct ibv_ah *ah = made(ibv_create_ah(sender.pd, &address), "create an address handle");

    uint32_t room = fixed ? sizeof(struct ibv_grh) + BYTES : BYTES;
    must(post_receive(&receiver, part_of(&receiver, 0, room)), "post a receive");
    must(post_datagram(&sender, part_of(&sender, 0, BYTES), ah, receiver.qp->qp_num, QKEY),
         "post a datagram");
    complete(&sender);
    complete(&receiver);

    must(ibv_destroy_ah(ah), "destroy the address handle");
    close_endpoint(&sender);
    close_endpoint(&receiver);
}
