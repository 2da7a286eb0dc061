/* Posts more signaled requests than its CQ has entries, before it polls. */
#include <unistd.h>

#include "endpoint.h"

int main(int argc, char **argv)
{
    bool fixed = wants_fix(argc, argv);
    struct endpoint sender = {.cqe = fixed ? DEPTH : 4};
    struct endpoint receiver = {0};
    open_pair(&sender, &receiver);

    for (int i = 0; i < DEPTH; i++)
        must(post_write(&sender, part_of(&sender, 0, 8), receiver.buffer, receiver.mr->rkey),
             "post a WRITE");
    sleep(1); /* other work */
    for (int i = 0; i < DEPTH && complete(&sender); i++)
        continue;

    close_endpoint(&sender);
    close_endpoint(&receiver);
}
