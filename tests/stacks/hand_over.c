/* Preloaded into the programs of a test. Sends the test the descriptor of each process's published
 * memory, so that its counters can be read after the process has gone, however soon that is. */
#include <dlfcn.h>
#include <err.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/util.h"

static void send_descriptor(const char *socket_path, int fd)
{
    char byte = 0;
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {0};
    struct msghdr message = {
        .msg_iov = &(struct iovec){&byte, 1},
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof control,
    };
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(sizeof fd);
    memcpy(CMSG_DATA(header), &fd, sizeof fd);

    struct sockaddr_un address = {.sun_family = AF_UNIX};
    (void)snprintf(address.sun_path, sizeof address.sun_path, "%s", socket_path);
    int test = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (test < 0 || connect(test, (struct sockaddr *)&address, sizeof address) != 0 ||
        sendmsg(test, &message, 0) != 1)
        err(1, "%s", socket_path);
    close(test);
}

EXPORT int memfd_create(const char *name, unsigned flags)
{
    __typeof__(memfd_create) *create = dlsym(RTLD_NEXT, "memfd_create");
    const char *socket_path = getenv("TEST_COUNTERS_SOCKET");
    int fd = create(name, flags);
    if (fd >= 0 && socket_path && strcmp(name, "anyverbs-published") == 0)
        send_descriptor(socket_path, fd);
    return fd;
}
