#include "base/mappings.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

/* The argument of Linux 6.11's PROCMAP_QUERY, which older headers lack. */
struct procmap_request {
    uint64_t size, flags, address, start, end;
    uint64_t not_used_here[8];
};

#define PROCMAP_REQUEST _IOWR('f', 17, struct procmap_request)
enum { PROCMAP_READABLE = 1, PROCMAP_WRITABLE = 2 };

/* Returns -ENOTTY where the kernel lacks the request. */
static int check_by_query(int maps, uint64_t address, uint64_t end, bool writable)
{
    while (address < end) {
        struct procmap_request request = {
            .size = sizeof request,
            .flags = writable ? PROCMAP_WRITABLE : PROCMAP_READABLE,
            .address = address,
        };
        if (ioctl(maps, PROCMAP_REQUEST, &request) != 0)
            return errno == ENOENT ? -EFAULT : -ENOTTY;
        address = request.end;
    }
    return 0;
}

static int check_by_reading(FILE *maps, uint64_t address, uint64_t end, bool writable)
{
    char *line = NULL;
    size_t capacity = 0;
    while (address < end && getline(&line, &capacity, maps) > 0) {
        char *rest;
        uint64_t start = strtoull(line, &rest, 16);
        uint64_t stop = strtoull(rest + 1, &rest, 16);
        if (stop <= address)
            continue;
        if (start > address || (writable ? rest[2] != 'w' : rest[1] != 'r'))
            break;
        address = stop;
    }
    free(line);
    return address < end ? -EFAULT : 0;
}

int mappings_check(uint64_t address, uint64_t length, bool writable)
{
    /* Not /proc/self, which is empty once the main thread has exited. */
    FILE *maps = fopen("/proc/thread-self/maps", "rce");
    if (!maps)
        return -errno;
    int error = check_by_query(fileno(maps), address, address + length, writable);
    if (error == -ENOTTY)
        error = check_by_reading(maps, address, address + length, writable);
    (void)fclose(maps);
    return error;
}
