/* Destroys a CQ without acknowledging its event. It hangs. */
#include "endpoint.h"

int main(int argc, char **argv)
{
    bool fixed = wants_fix(argc, argv);
    struct endpoint sender = {0};
    struct endpoint receiver = {.with_channel = true};
    open_pair(&sender, &receiver);
    must(post_receive(&receiver, part_of(&receiver, 0, 64)), "post a receive");

    must(ibv_req_notify_cq(receiver.cq, 0), "arm the CQ");
    must(post_send(&sender, part_of(&sender, 0, 64)), "post a send");
    get_event(&receiver);
    if (fixed)
        ibv_ack_cq_events(receiver.cq, 1);
    complete(&receiver);

    close_endpoint(&sender);
    close_endpoint(&receiver);
}
