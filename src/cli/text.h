/* Writing text that others chose, such as names, paths and output, so that it stays text. */
#pragma once

#include <stddef.h>
#include <stdio.h>

/* Writes as \xNN each byte that is not UTF-8 or is part of a control character, except for the
 * ASCII controls in `kept`. */
void text_write_plain(FILE *out, const char *text, size_t length, const char *kept);

/* The same for a string, into memory that the caller frees. */
char *text_plain(const char *text, const char *kept);

/* For an element's content or a quoted attribute. */
void text_write_xml(FILE *out, const char *text, size_t length);

/* One word in POSIX single quotes, byte for byte. */
void text_write_quoted(FILE *out, const char *word);

/* One word for a person to paste into a shell: quoted only if need be, and always plain. */
void text_write_word(FILE *out, const char *word);
void text_write_words(FILE *out, char *const *words); /* which end with NULL */
