/* The libc functions that close descriptors. They warn the adapter, and change nothing. */
#include <fcntl.h>
#include <limits.h>

#include "abi/private.h"
#include "abi/view/interpose.h"

static void warn_of_replacing(int from, int to)
{
    if (from != to && fcntl(from, F_GETFD) >= 0)
        anyverbs_private_entry()->before_closing(to, to);
}

DEFINE_NEXT(int, close, (int fd))
EXPORT_AS(int, close, (int fd))
{
    anyverbs_private_entry()->before_closing(fd, fd);
    return next_close()(fd);
}

DEFINE_NEXT(int, close_range, (unsigned first, unsigned last, int flags))
EXPORT_AS(int, close_range, (unsigned first, unsigned last, int flags))
{
    /* With either flag, our threads keep the descriptors. */
    if (flags == 0)
        anyverbs_private_entry()->before_closing(first, last);
    return next_close_range()(first, last, flags);
}

DEFINE_NEXT(void, closefrom, (int first))
EXPORT_AS(void, closefrom, (int first))
{
    anyverbs_private_entry()->before_closing(first < 0 ? 0 : first, UINT_MAX);
    next_closefrom()(first);
}

DEFINE_NEXT(int, dup2, (int from, int to))
EXPORT_AS(int, dup2, (int from, int to))
{
    warn_of_replacing(from, to);
    return next_dup2()(from, to);
}

DEFINE_NEXT(int, dup3, (int from, int to, int flags))
EXPORT_AS(int, dup3, (int from, int to, int flags))
{
    warn_of_replacing(from, to);
    return next_dup3()(from, to, flags);
}
