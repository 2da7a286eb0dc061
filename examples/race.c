/* A server that sleeps until a request comes. It has a bug, which docs/tutorial.md finds. */
#include <pthread.h>
#include <unistd.h>

#include "bugs/endpoint.h"

enum { REQUESTS = 20 };

static struct endpoint client, server = {.with_channel = true};

static void *run_client(void *unused)
{
    for (int i = 0; i < REQUESTS; i++) {
        usleep(2000);
        must(post_receive(&client, part_of(&client, 0, 64)), "post a receive");
        must(post_send(&client, part_of(&client, 64, 64)), "post a request");
        for (int left = 2; left > 0; left--)
            must(complete(&client) ? 0 : EIO, "get a reply");
    }
    return unused;
}

static struct ibv_wc next_completion(void)
{
    struct ibv_wc wc;
    while (ibv_poll_cq(server.cq, 1, &wc) == 0) {
        must(ibv_req_notify_cq(server.cq, 0), "arm the CQ");
        get_event(&server);
        ibv_ack_cq_events(server.cq, 1);
    }
    must(wc.status == IBV_WC_SUCCESS ? 0 : EIO, "complete a request");
    return wc;
}

int main(void)
{
    pthread_t thread;
    open_pair(&client, &server);
    must(post_receive(&server, part_of(&server, 0, 64)), "post a receive");
    must(pthread_create(&thread, NULL, run_client, NULL), "start the client");

    for (int replies = 0; replies < REQUESTS;) {
        if (next_completion().opcode == IBV_WC_SEND) {
            replies++;
            continue;
        }
        must(post_receive(&server, part_of(&server, 0, 64)), "post a receive");
        must(post_send(&server, part_of(&server, 64, 64)), "post a reply");
    }

    pthread_join(thread, NULL);
    printf("served %d requests\n", REQUESTS);
    close_endpoint(&client);
    close_endpoint(&server);
}
