/* Reading UTF-8. Not mbrtowc(), which needs a locale. */
#pragma once

#include "base/util.h"

/* Returns the length of the character that starts the `room` bytes at `text`, or 0 if none does. */
static inline size_t utf8_decode(const char *text, size_t room, uint32_t *code)
{
    static const uint32_t least_code[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    *code = (uint8_t)text[0];
    if (*code < 0x80)
        return 1;
    size_t length = (size_t)__builtin_clz(~(*code << 24));
    if (length < 2 || length >= ARRAY_LENGTH(least_code) || length > room)
        return 0;
    *code &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (text[i] & 0x3f);
    }
    bool is_surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return *code >= least_code[length] && *code <= 0x10ffff && !is_surrogate ? length : 0;
}

/* Any that ASCII has, but the newline. */
static inline bool is_control_byte(char byte)
{
    return ((uint8_t)byte < ' ' && byte != '\n') || byte == '\x7f';
}
