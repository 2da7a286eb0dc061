/* Sends before the peer has posted a receive, on a QP that does not retry. */
#include "endpoint.h"

int main(int argc, char **argv)
{
    bool fixed = wants_fix(argc, argv);
    struct endpoint sender = {.no_rnr_retries = true};
    struct endpoint receiver = {0};
    open_pair(&sender, &receiver);

    if (fixed)
        must(post_receive(&receiver, part_of(&receiver, 0, 64)), "post a receive");
    must(post_send(&sender, part_of(&sender, 0, 64)), "post a send");
    complete(&sender);

    close_endpoint(&sender);
    close_endpoint(&receiver);
}
