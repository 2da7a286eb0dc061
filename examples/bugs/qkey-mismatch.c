/* Sends a datagram with the wrong Q_Key, and waits for it to arrive. It hangs. */
#include "endpoint.h"

int main(int argc, char **argv)
{
    bool fixed = wants_fix(argc, argv);
    struct endpoint sender = {.datagrams = true};
    struct endpoint receiver = {.datagrams = true};
    open_pair(&sender, &receiver);
    struct ibv_ah_attr address = address_of(&receiver);
    struct ibv_ah *ah = made(ibv_create_ah(sender.pd, &address), "create an address handle");

    must(post_receive(&receiver, part_of(&receiver, 0, 128)), "post a receive");
    uint32_t qkey = fixed ? QKEY : 0;
    must(post_datagram(&sender, part_of(&sender, 0, 64), ah, receiver.qp->qp_num, qkey),
         "post a datagram");
    complete(&sender);
    complete(&receiver);

    must(ibv_destroy_ah(ah), "destroy the address handle");
    close_endpoint(&sender);
    close_endpoint(&receiver);
}
