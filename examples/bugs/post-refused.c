/* Posts one receive more than the queue holds. */
#include "endpoint.h"

int main(int argc, char **argv)
{
    bool fixed = wants_fix(argc, argv);
    struct endpoint sender = {0};
    struct endpoint receiver = {0};
    open_pair(&sender, &receiver);

    for (int i = 0; i < (fixed ? DEPTH : DEPTH + 1); i++)
        if (post_receive(&receiver, part_of(&receiver, 0, 64)) != 0)
            puts("the post failed");

    close_endpoint(&sender);
    close_endpoint(&receiver);
}
