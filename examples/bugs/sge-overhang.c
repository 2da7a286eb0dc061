/* Posts a receive that goes past the end of its region. That works until a long message comes. */
#include "endpoint.h"

int main(int argc, char **argv)
{
    bool fixed = wants_fix(argc, argv);
    enum { HEADER_BYTES = 16 };
    struct endpoint sender = {0};
    struct endpoint receiver = {0};
    open_pair(&sender, &receiver);

    uint32_t room = fixed ? BUFFER_BYTES - HEADER_BYTES : BUFFER_BYTES;
    must(post_receive(&receiver, part_of(&receiver, HEADER_BYTES, room)), "post a receive");
    must(post_send(&sender, part_of(&sender, 0, 64)), "post a send");
    complete(&receiver);

    close_endpoint(&sender);
    close_endpoint(&receiver);
}
