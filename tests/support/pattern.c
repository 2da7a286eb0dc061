/* Writing and checking registered memory. */
#include "support/pattern.h"

#include <endian.h>
#include <stdatomic.h>

#include "support/harness.h"

#define UNWATCHED __attribute__((no_sanitize("thread")))

typedef uint64_t __attribute__((aligned(1), may_alias)) loose_word;

UNWATCHED static uint64_t scramble(uint64_t value)
{
    value = (value + 1) * 0x9e3779b97f4a7c15;
    value = (value ^ (value >> 32)) * 0xd6e8feb86659fd93;
    return value ^ (value >> 32);
}

/* No byte is zero, so that even a single one differs from blank memory. */
UNWATCHED static uint64_t pattern_word(uint64_t position)
{
    return scramble(position / 8) | 0x0101010101010101;
}

UNWATCHED uint8_t pattern_byte(uint64_t position)
{
    return (uint8_t)(pattern_word(position) >> (position % 8 * 8));
}

UNWATCHED void fill(void *memory, size_t length, uint64_t start)
{
    uint8_t *bytes = memory;
    for (size_t i = 0; i < length;) {
        if ((start + i) % 8 == 0 && length - i >= 8) {
            *(loose_word *)(bytes + i) = htole64(pattern_word(start + i));
            i += 8;
        } else {
            bytes[i] = pattern_byte(start + i);
            i++;
        }
    }
}

UNWATCHED void expect_filled(const void *memory, size_t length, uint64_t start)
{
    const uint8_t *bytes = memory;
    for (size_t i = 0; i < length;) {
        if ((start + i) % 8 == 0 && length - i >= 8 &&
            *(const loose_word *)(bytes + i) == htole64(pattern_word(start + i))) {
            i += 8;
            continue;
        }
        CHECK(bytes[i] == pattern_byte(start + i), "byte %zu of %zu is %#x, not %#x", i, length,
              bytes[i], pattern_byte(start + i));
        i++;
    }
}

/* Volatile keeps the loop from becoming a memset, which TSan would watch. */
UNWATCHED void wipe(void *memory, size_t length)
{
    volatile uint8_t *bytes = memory;
    for (size_t i = 0; i < length; i++)
        bytes[i] = 0;
}

UNWATCHED void expect_blank(const void *memory, size_t length)
{
    const uint8_t *bytes = memory;
    for (size_t i = 0; i < length; i++)
        CHECK(bytes[i] == 0, "byte %zu of %zu was overwritten with %#x", i, length, bytes[i]);
}

UNWATCHED uint8_t load_byte(const void *memory)
{
    uint8_t value = *(const volatile uint8_t *)memory;
    atomic_thread_fence(memory_order_acquire);
    return value;
}

UNWATCHED uint64_t load_word(const void *memory)
{
    uint64_t value = *(const volatile loose_word *)memory;
    atomic_thread_fence(memory_order_acquire);
    return value;
}

UNWATCHED void store_word(void *memory, uint64_t value)
{
    *(volatile loose_word *)memory = value;
}

uint32_t random_below(uint64_t *seed, uint32_t bound)
{
    *seed = scramble(*seed);
    return (uint32_t)(*seed % bound);
}
