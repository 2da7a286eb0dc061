/* Copying into a ring. Which way a real lane takes depends on the machine, so here it is set. */
#include "link/shm/bulk_copy.h"
#include "support/support.h"

TEST_EACH(every_length_is_copied_exactly, false, true)
{
    enum { ROOM = 2 * LEAST_BULK_COPY };
    uint8_t *from = map_pages(ROOM);
    uint8_t *to = map_pages(ROOM);
    for (uint32_t length = LEAST_BULK_COPY; length < LEAST_BULK_COPY + 130; length++) {
        struct bulk_copier copier = {.nanoseconds = {1000, 1000}};
        copier.nanoseconds[variant] = 1;
        fill(from + length % 17, length, length);
        wipe(to, ROOM);
        bulk_copy(&copier, to, from + length % 17, length);
        expect_filled(to, length, length);
        expect_blank(to + length, ROOM - length);
        assert_int_equal(copier.nanoseconds[!variant], 1000);
    }
}
