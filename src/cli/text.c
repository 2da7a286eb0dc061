#include "cli/text.h"

#include <ctype.h>

#include "base/utf8.h"
#include "cli/memory.h"

/* Also those that reorder or break lines, and those that XML forbids. */
static bool is_control(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069) || code == 0xfffe || code == 0xffff;
}

/* The length of the printable character at `text`, or 0. */
static size_t printable_length(const char *text, size_t left)
{
    uint32_t code;
    size_t length = utf8_decode(text, left, &code);
    return is_control(code) ? 0 : length;
}

void text_write_plain(FILE *out, const char *text, size_t length, const char *kept)
{
    for (const char *end = text + length; text < end;) {
        size_t good = *text && strchr(kept, *text) ? 1 : printable_length(text, end - text);
        if (good)
            (void)fwrite(text, 1, good, out);
        else
            (void)fprintf(out, "\\x%02x", (uint8_t)*text);
        text += good ? good : 1;
    }
}

char *text_plain(const char *text, const char *kept)
{
    char *plain;
    size_t size;
    FILE *out = must(open_memstream(&plain, &size));
    text_write_plain(out, text, strlen(text), kept);
    (void)fclose(out);
    return must(plain);
}

/* As text_write_plain(), with each of the characters `special` replaced. */
static void write_replacing(FILE *out, const char *text, size_t length, const char *kept,
                            const char *special, const char *const *replacements)
{
    size_t start = 0;
    for (size_t at = 0; at < length; at++) {
        const char *found = text[at] ? strchr(special, text[at]) : NULL;
        if (!found)
            continue;
        text_write_plain(out, text + start, at - start, kept);
        (void)fputs(replacements[found - special], out);
        start = at + 1;
    }
    text_write_plain(out, text + start, length - start, kept);
}

void text_write_xml(FILE *out, const char *text, size_t length)
{
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&quot;", "&#13;"};
    write_replacing(out, text, length, "\n\t", "&<>\"\r", entities);
}

void text_write_quoted(FILE *out, const char *word)
{
    (void)fputc('\'', out);
    for (; *word; word++) {
        if (*word == '\'')
            (void)fputs("'\\''", out);
        else
            (void)fputc(*word, out);
    }
    (void)fputc('\'', out);
}

void text_write_word(FILE *out, const char *word)
{
    bool is_bare = *word;
    for (const char *c = word; *c; c++)
        is_bare = is_bare && (isalnum((uint8_t)*c) || strchr("%+,-./:=@_", *c));
    char *plain = text_plain(word, "");
    if (is_bare) {
        (void)fputs(word, out);
    } else if (strcmp(plain, word) == 0) {
        text_write_quoted(out, word);
    } else {
        (void)fputs("$'", out);
        write_replacing(out, word, strlen(word), "", "\\'", (const char *[]){"\\\\", "\\'"});
        (void)fputc('\'', out);
    }
    free(plain);
}

void text_write_words(FILE *out, char *const *words)
{
    for (char *const *word = words; *word; word++) {
        (void)fputs(word == words ? "" : " ", out);
        text_write_word(out, *word);
    }
}
