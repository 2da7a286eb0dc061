/* Writing and checking registered memory.
 *
 * There is one endless pattern; `start` says where in it a buffer begins. These functions are
 * hidden from TSan, which cannot see an ordering that passes through another process. */
#pragma once

#include <stddef.h>
#include <stdint.h>

void fill(void *memory, size_t length, uint64_t start);
void wipe(void *memory, size_t length);
void expect_filled(const void *memory, size_t length, uint64_t start);
void expect_blank(const void *memory, size_t length);

uint8_t pattern_byte(uint64_t position);
/* Acquire loads and a plain store, of memory that the adapter may be using. */
uint8_t load_byte(const void *memory);
uint64_t load_word(const void *memory);
void store_word(void *memory, uint64_t value);

/* The next number below `bound` of the sequence that *seed stands for. */
uint32_t random_below(uint64_t *seed, uint32_t bound);
