/* Acknowledges an event for each completion, though one event announced them all. */
#include "endpoint.h"

int main(int argc, char **argv)
{
    bool fixed = wants_fix(argc, argv);
    enum { MESSAGES = 3 };
    struct endpoint sender = {0};
    struct endpoint receiver = {.with_channel = true};
    open_pair(&sender, &receiver);

    must(ibv_req_notify_cq(receiver.cq, 0), "arm the CQ");
    for (int i = 0; i < MESSAGES; i++) {
        must(post_receive(&receiver, part_of(&receiver, 0, 64)), "post a receive");
        must(post_send(&sender, part_of(&sender, 0, 64)), "post a send");
    }
    get_event(&receiver);
    for (int i = 0; i < MESSAGES; i++)
        complete(&receiver);
    ibv_ack_cq_events(receiver.cq, fixed ? 1 : MESSAGES);

    close_endpoint(&sender);
    close_endpoint(&receiver);
}
