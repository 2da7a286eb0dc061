#include "base/shared_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/descriptor.h"

int shared_memory_create(const char *name, size_t bytes)
{
    int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return -errno;
    if (ftruncate(fd, (off_t)bytes) != 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0) {
        int error = -errno;
        descriptor_close(&fd);
        return error;
    }
    return fd;
}

void *shared_memory_map(int fd, uint64_t offset, size_t bytes, int protection)
{
    struct stat status;
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) != 0 ||
        (uint64_t)status.st_size < offset + bytes) {
        errno = EPROTO;
        return NULL;
    }
    void *memory = mmap(NULL, bytes, protection, MAP_SHARED, fd, (off_t)offset);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, bytes, MADV_DONTFORK);
    return memory;
}

void shared_memory_unmap(const void *memory, size_t bytes)
{
    if (memory)
        munmap((void *)memory, bytes);
}
