/* Writes past the end of the peer's region. */
#include "endpoint.h"

int main(int argc, char **argv)
{
    bool fixed = wants_fix(argc, argv);
    struct endpoint sender = {0};
    struct endpoint receiver = {0};
    open_pair(&sender, &receiver);

    char *last_record = receiver.buffer + BUFFER_BYTES - (fixed ? 64 : 60);
    must(post_write(&sender, part_of(&sender, 0, 64), last_record, receiver.mr->rkey),
         "post a WRITE");
    complete(&sender);

    close_endpoint(&sender);
    close_endpoint(&receiver);
}
