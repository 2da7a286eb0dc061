/* Builds each message in the same buffer, without waiting for the last one to go. */
#include "endpoint.h"

int main(int argc, char **argv)
{
    bool fixed = wants_fix(argc, argv);
    enum { MESSAGES = 8, BYTES = 64 };
    struct endpoint sender = {0};
    struct endpoint receiver = {0};
    open_pair(&sender, &receiver);

    for (size_t i = 0; i < MESSAGES; i++)
        must(post_receive(&receiver, part_of(&receiver, i * BYTES, BYTES)), "post a receive");
    for (size_t i = 0; i < MESSAGES; i++) {
        size_t offset = fixed ? i * BYTES : 0;
        snprintf(sender.buffer + offset, BYTES, "message %zu", i);
        must(post_send(&sender, part_of(&sender, offset, BYTES)), "post a send");
    }
    for (size_t i = 0; i < MESSAGES && complete(&sender) && complete(&receiver); i++)
        puts(receiver.buffer + i * BYTES);

    close_endpoint(&sender);
    close_endpoint(&receiver);
}
