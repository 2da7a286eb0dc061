/* Each end expects its own first PSN, and not its peer's. */
#include "endpoint.h"

int main(int argc, char **argv)
{
    bool fixed = wants_fix(argc, argv);
    struct endpoint sender = {.send_psn = 0x2000};
    struct endpoint receiver = {.send_psn = 0x1000};
    sender.receive_psn = fixed ? receiver.send_psn : sender.send_psn;
    receiver.receive_psn = fixed ? sender.send_psn : receiver.send_psn;
    open_pair(&sender, &receiver);

    must(post_receive(&receiver, part_of(&receiver, 0, 64)), "post a receive");
    must(post_send(&sender, part_of(&sender, 0, 64)), "post a send");
    complete(&sender);

    close_endpoint(&sender);
    close_endpoint(&receiver);
}
