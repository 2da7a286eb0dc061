/* Buffers that the library allocates for the application. Here they are ordinary memory. */
#include <stdlib.h>
#include <sys/mman.h>

#include "abi/verbs/conventions.h"
#include "abi/verbs/undeclared.h"

struct ibv_buf {
    void *memory;
    size_t size;
};

EXPORT void *ibv_alloc_buf(UNUSED struct ibv_pd *pd, size_t size, struct ibv_buf **buf)
{
    struct ibv_buf *made = malloc(sizeof *made);
    if (!made)
        return NULL;
    made->size = size;
    made->memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (made->memory == MAP_FAILED) {
        free(made);
        return NULL;
    }
    *buf = made;
    return made->memory;
}

EXPORT void ibv_free_buf(struct ibv_buf *buf)
{
    munmap(buf->memory, buf->size);
    free(buf);
}

EXPORT struct ibv_mr *ibv_reg_buf_mr(struct ibv_pd *pd, struct ibv_buf *buf, void *addr,
                                     size_t length, int access)
{
    size_t offset = (uintptr_t)addr - (uintptr_t)buf->memory;
    bool inside = offset <= buf->size && length <= buf->size - offset;
    return AS_POINTER(inside ? 0 : -EINVAL,
                      ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access));
}
