#include "cli/table.h"

#include "base/util.h"
#include "cli/memory.h"

enum { MAX_COLUMNS = 16, GAP = 2 };

FILE *table_begin(struct table *table)
{
    table->rows = must(open_memstream(&table->text, &table->size));
    return table->rows;
}

/* In characters of UTF-8. */
static int width_of(const char *cell, size_t length)
{
    int width = 0;
    for (size_t i = 0; i < length; i++)
        width += (cell[i] & 0xc0) != 0x80;
    return width;
}

/* Measures if `out` is NULL, and otherwise prints. */
static void visit_cells(const char *cell, int widths[MAX_COLUMNS], FILE *out, int indent)
{
    int padding = indent;
    for (size_t column = 0; *cell;) {
        size_t length = strcspn(cell, "\t\n");
        int width = width_of(cell, length);
        bool is_last = cell[length] != '\t';
        if (!is_last && width > widths[column])
            widths[column] = width;
        if (out && length > 0) {
            (void)fprintf(out, "%*s%.*s", padding, "", (int)length, cell);
            padding = 0;
        }
        if (out && is_last)
            (void)fputc('\n', out);
        padding = is_last ? indent : padding + widths[column] - width + GAP;
        column = is_last ? 0 : min_u64(column + 1, MAX_COLUMNS - 1);
        cell += length + (cell[length] != '\0');
    }
}

void table_print(struct table *table, FILE *out, int indent)
{
    int widths[MAX_COLUMNS] = {0};
    (void)fclose(table->rows);
    visit_cells(must(table->text), widths, NULL, indent);
    visit_cells(table->text, widths, out, indent);
    free(table->text);
}
