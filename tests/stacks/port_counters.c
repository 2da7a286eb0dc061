/* Prints the bytes that a process sent and received. Standard input is its published memory. */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fabric/published.h"

int main(void)
{
    const struct published *published =
        mmap(NULL, sizeof *published, PROT_READ, MAP_SHARED, STDIN_FILENO, 0);
    if (published == MAP_FAILED)
        err(1, "standard input");
    if (published->format != SHARED_FORMAT)
        errx(1, "standard input is not published memory of format %d", SHARED_FORMAT);

    uint64_t sent = 0;
    uint64_t received = 0;
    for (int shard = 0; shard < SHARD_COUNT; shard++) {
        for (int port = 0; port < MAX_DEVICES; port++) {
            sent += published->shards[shard].counters[port].sent_bytes;
            received += published->shards[shard].counters[port].received_bytes;
        }
    }
    printf("%" PRIu64 " %" PRIu64 "\n", sent, received);
    return 0;
}
