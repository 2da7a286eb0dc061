/* --pcap: a file of raw IP packets, to which any number of processes append. */
#pragma once

#include "link/roce/icrc.h"

/* Returns a descriptor, or -errno after saying why. With `afresh`, what the file held is dropped,
 * unless another process has it open. */
int capture_open(const char *path, bool afresh);

void capture_packet(int file, const struct envelope *envelope, const uint8_t *packet,
                    size_t length);
