/* Never signals a send, so no slot of the send queue is ever freed. */
#include "endpoint.h"

int main(int argc, char **argv)
{
    bool fixed = wants_fix(argc, argv);
    struct endpoint sender = {0};
    struct endpoint receiver = {0};
    open_pair(&sender, &receiver);

    for (int i = 1; i <= 2 * DEPTH; i++) {
        bool signals = fixed && i % DEPTH == 0;
        struct ibv_send_wr write = {
            .wr_id = i,
            .opcode = IBV_WR_RDMA_WRITE,
            .send_flags = signals ? IBV_SEND_SIGNALED : 0,
            .wr.rdma = {(uintptr_t)receiver.buffer, receiver.mr->rkey},
        };
        if (post(&sender, part_of(&sender, 0, 8), write) != 0)
            puts("the post failed");
        else if (signals)
            complete(&sender);
    }

    close_endpoint(&sender);
    close_endpoint(&receiver);
}
