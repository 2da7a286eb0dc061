/* Gives its peer the wrong one of a region's two keys. That works wherever they are equal. */
#include "endpoint.h"

int main(int argc, char **argv)
{
    bool fixed = wants_fix(argc, argv);
    struct endpoint sender = {0};
    struct endpoint receiver = {0};
    open_pair(&sender, &receiver);

    uint32_t key_for_peer = fixed ? receiver.mr->rkey : receiver.mr->lkey;
    must(post_write(&sender, part_of(&sender, 0, 64), receiver.buffer, key_for_peer),
         "post a WRITE");
    complete(&sender);

    close_endpoint(&sender);
    close_endpoint(&receiver);
}
