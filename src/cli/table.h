/* Text in columns, each as wide as its widest cell. */
#pragma once

#include <stddef.h>
#include <stdio.h>

struct table {
    FILE *rows;
    char *text;
    size_t size;
};

/* Returns a stream that takes plain text, with a tab between cells and a newline after each row. */
FILE *table_begin(struct table *table);

/* Prints the table, and frees it. A row's last cell does not widen its column. */
void table_print(struct table *table, FILE *out, int indent);
