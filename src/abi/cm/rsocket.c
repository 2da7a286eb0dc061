/* The rsocket calls that also accept ordinary descriptors. No rsocket can be made, so they meet no
 * other kind. */
#include <rdma/rsocket.h>

#include "base/util.h"

EXPORT int rpoll(struct pollfd *fds, nfds_t nfds, int timeout)
{
    return poll(fds, nfds, timeout);
}

EXPORT int rselect(int nfds, fd_set *readfds, fd_set *writefds, fd_set *exceptfds,
                   struct timeval *timeout)
{
    return select(nfds, readfds, writefds, exceptfds, timeout);
}
