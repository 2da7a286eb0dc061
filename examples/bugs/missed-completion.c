/* Polls, arms and sleeps without polling again. It hangs. */
#include "endpoint.h"

int main(int argc, char **argv)
{
    bool fixed = wants_fix(argc, argv);
    struct endpoint sender = {0};
    struct endpoint receiver = {.with_channel = true};
    open_pair(&sender, &receiver);
    must(post_receive(&receiver, part_of(&receiver, 0, 64)), "post a receive");

    struct ibv_wc wc;
    int polled = ibv_poll_cq(receiver.cq, 1, &wc);
    /* The message comes just now, as one from another machine sooner or later will. */
    must(post_send(&sender, part_of(&sender, 0, 64)), "post a send");
    complete(&sender);
    must(ibv_req_notify_cq(receiver.cq, 0), "arm the CQ");
    if (fixed)
        polled += ibv_poll_cq(receiver.cq, 1, &wc);
    if (polled == 0) {
        get_event(&receiver);
        ibv_ack_cq_events(receiver.cq, 1);
    }

    close_endpoint(&sender);
    close_endpoint(&receiver);
}
