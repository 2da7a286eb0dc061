/* Putting sentences together without allocating. What does not fit is cut off. */
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

/* A part of a sentence. */
struct phrase {
    char text[384];
};

struct phrase phrase(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Adds to the string in an array of char. */
#define APPEND_TEXT(array, ...) text_append(array, sizeof(array), __VA_ARGS__)
#define phrase_append(phrase, ...) APPEND_TEXT((phrase)->text, __VA_ARGS__)

void text_append(char *text, size_t size, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void text_append_list(char *text, size_t size, const char *format, va_list arguments)
    __attribute__((format(printf, 3, 0)));

static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}
