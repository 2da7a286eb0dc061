#include "tools/phrase.h"

#include <stdio.h>
#include <string.h>

void text_append_list(char *text, size_t size, const char *format, va_list arguments)
{
    size_t used = strlen(text);
    (void)vsnprintf(text + used, size - used, format, arguments);
}

void text_append(char *text, size_t size, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    text_append_list(text, size, format, arguments);
    va_end(arguments);
}

struct phrase phrase(const char *format, ...)
{
    struct phrase made = {""};
    va_list arguments;
    va_start(arguments, format);
    text_append_list(made.text, sizeof made.text, format, arguments);
    va_end(arguments);
    return made;
}
