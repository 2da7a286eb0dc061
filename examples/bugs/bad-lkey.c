/* Registers a buffer anew, and goes on with the old key. */
#include "endpoint.h"

int main(int argc, char **argv)
{
    bool fixed = wants_fix(argc, argv);
    struct endpoint sender = {0};
    struct endpoint receiver = {0};
    open_pair(&sender, &receiver);
    must(post_receive(&receiver, part_of(&receiver, 0, 64)), "post a receive");

    struct ibv_sge message = part_of(&sender, 0, 64);
    must(ibv_dereg_mr(sender.mr), "deregister memory");
    sender.mr = made(ibv_reg_mr(sender.pd, sender.buffer, BUFFER_BYTES, 0), "register memory");
    if (fixed)
        message.lkey = sender.mr->lkey;
    if (post_send(&sender, message) == 0)
        complete(&sender);

    close_endpoint(&sender);
    close_endpoint(&receiver);
}
