#include "core/buffers.h"

void *null_region_memory(bool for_writing)
{
    /* Never touched unless a null region is, so they cost no memory until then. */
    static char zeroes[MAX_PIECE_BYTES];
    static char discarded[MAX_PIECE_BYTES];
    return for_writing ? discarded : zeroes;
}
