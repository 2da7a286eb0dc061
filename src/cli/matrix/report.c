#include "cli/matrix/report.h"

#include <sys/wait.h>

#include "base/clock.h"
#include "base/util.h"
#include "cli/table.h"
#include "cli/text.h"
#include "tools/phrase.h"

/* The status by which a test says so to Automake, Meson and CTest. */
enum { EXIT_SKIPPED = 77, SHOWN_LINES = 12 };

/* Writes the NAME of "anyverbs: error[NAME]". */
static bool name_report(struct cell *cell)
{
    const char *bracket = strchr(cell->result.first_error, '[');
    int length = bracket ? (int)strspn(bracket + 1, "abcdefghijklmnopqrstuvwxyz0123456789-") : 0;
    if (length > 0)
        (void)snprintf(cell->outcome, sizeof cell->outcome, "%.*s", length, bracket + 1);
    return length > 0;
}

void cell_judge(struct cell *cell)
{
    int status = cell->result.status;
    bool exited = !cell->result.timed_out && WIFEXITED(status);
    if (exited && WEXITSTATUS(status) == 0)
        cell->verdict = PASSED;
    else if (exited && WEXITSTATUS(status) == EXIT_SKIPPED && !cell->result.first_error[0])
        cell->verdict = SKIPPED;
    else
        cell->verdict = FAILED;

    char *outcome = cell->outcome;
    if (cell->verdict != FAILED)
        (void)snprintf(outcome, sizeof cell->outcome, cell->verdict == PASSED ? "ok" : "skipped");
    else if (name_report(cell))
        return;
    else if (cell->result.timed_out)
        (void)snprintf(outcome, sizeof cell->outcome, "timeout");
    else if (exited)
        (void)snprintf(outcome, sizeof cell->outcome, "exit %d", WEXITSTATUS(status));
    else
        (void)snprintf(outcome, sizeof cell->outcome, "signal %d", WTERMSIG(status));
}

size_t grid_count(const struct grid *grid, enum verdict verdict)
{
    size_t count = 0;
    for (size_t i = 0; i < grid->done; i++)
        count += grid->cells[i].verdict == verdict;
    return count;
}

static double seconds_of(const struct cell *cell)
{
    return (double)cell->result.nanoseconds / SECOND;
}

static void write_ending(const struct cell *cell, FILE *out)
{
    int status = cell->result.status;
    if (cell->result.timed_out)
        (void)fprintf(out, "timed out after %.1f s", seconds_of(cell));
    else if (WIFEXITED(status))
        (void)fprintf(out, "exit status %d", WEXITSTATUS(status));
    else
        (void)fprintf(out, "killed by signal %d (%s)", WTERMSIG(status),
                      strsignal(WTERMSIG(status)));
}

static void print_table(const struct grid *grid, FILE *out)
{
    struct table table;
    FILE *rows = table_begin(&table);
    for (size_t model = 0; model < grid->models; model++)
        (void)fprintf(rows, "\t%s", grid->cells[model * grid->variants].model);
    for (size_t variant = 0; variant < grid->variants; variant++) {
        (void)fprintf(rows, "\n%s", grid->cells[variant].variant);
        for (size_t i = variant; i < grid->models * grid->variants; i += grid->variants)
            (void)fprintf(rows, "\t%s", i < grid->done ? grid->cells[i].outcome : "-");
    }
    (void)fputc('\n', rows);
    table_print(&table, out, 0);
}

static void quote_line(const char *line, size_t length, FILE *out)
{
    (void)fputs("    | ", out);
    text_write_plain(out, line, length, "\t");
    (void)fputc('\n', out);
}

/* With the latest warning before them, if it has scrolled away. */
static void print_last_lines(const struct trial_result *result, FILE *out)
{
    const char *end = result->output + result->output_length;
    if (end > result->output && end[-1] == '\n')
        end--;
    const char *line = end;
    for (int lines = 0; line > result->output && (line[-1] != '\n' || ++lines < SHOWN_LINES);)
        line--;
    const char *warning = result->last_warning;
    if (*warning && !memmem(line, end - line, warning, strlen(warning))) {
        quote_line(warning, strlen(warning), out);
        quote_line("...", strlen("..."), out);
    }
    while (line < end) {
        const char *newline = memchr(line, '\n', end - line);
        size_t length = (newline ? newline : end) - line;
        quote_line(line, length, out);
        line += length + (newline != NULL);
    }
}

static void print_failure(const struct cell *cell, bool with_output, FILE *out)
{
    const struct trial_result *result = &cell->result;
    (void)fprintf(out, "\n%s, %s: ", cell->model, cell->variant);
    write_ending(cell, out);
    (void)fprintf(out, "\n    %s\n", cell->command_line);
    if (with_output && result->first_error[0])
        quote_line(result->first_error, strlen(result->first_error), out);
    else if (with_output)
        print_last_lines(result, out);
}

static void print_warned_passes(const struct grid *grid, FILE *out)
{
    const struct cell *first = NULL;
    size_t count = 0;
    for (const struct cell *cell = grid->cells; cell < grid->cells + grid->done; cell++)
        if (cell->verdict == PASSED && cell->result.last_warning[0] && count++ == 0)
            first = cell;
    if (!first)
        return;
    (void)fprintf(out, "\n%zu run%s passed with warnings, as in:\n    %s\n", count, plural(count),
                  first->command_line);
    quote_line(first->result.last_warning, strlen(first->result.last_warning), out);
}

void grid_print(const struct grid *grid, FILE *out)
{
    print_table(grid, out);
    const struct cell *last = NULL;
    for (const struct cell *cell = grid->cells; cell < grid->cells + grid->done; cell++) {
        if (cell->verdict != FAILED)
            continue;
        bool is_news =
            !last || last->model != cell->model || strcmp(last->outcome, cell->outcome) != 0;
        print_failure(cell, is_news, out);
        last = cell;
    }
    print_warned_passes(grid, out);
    (void)fprintf(out, "\n%zu passed, %zu failed", grid_count(grid, PASSED),
                  grid_count(grid, FAILED));
    if (grid_count(grid, SKIPPED) > 0)
        (void)fprintf(out, ", %zu skipped", grid_count(grid, SKIPPED));
    if (grid->done < grid->models * grid->variants)
        (void)fprintf(out, ", %zu not run", grid->models * grid->variants - grid->done);
    (void)fputc('\n', out);
}

static void write_junit_details(const struct cell *cell, FILE *out)
{
    const struct trial_result *result = &cell->result;
    if (cell->verdict == SKIPPED)
        (void)fputs("      <skipped/>\n", out);
    if (cell->verdict == FAILED) {
        (void)fprintf(out, "      <failure type=\"%s\" message=\"", cell->outcome);
        write_ending(cell, out);
        (void)fputs(result->first_error[0] ? "; " : "", out);
        text_write_xml(out, result->first_error, strlen(result->first_error));
        (void)fputs("\">", out);
        text_write_xml(out, cell->command_line, strlen(cell->command_line));
        (void)fputs("</failure>\n", out);
    }
    (void)fprintf(out, "      <system-out>%s", result->output_is_cut ? "[...]\n" : "");
    text_write_xml(out, result->output, result->output_length);
    (void)fputs("</system-out>\n", out);
}

void grid_write_junit(const struct grid *grid, FILE *out)
{
    size_t count = grid->models * grid->variants;
    double seconds = 0;
    for (size_t i = 0; i < grid->done; i++)
        seconds += seconds_of(&grid->cells[i]);
    (void)fprintf(out,
                  "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
                  "  <testsuite name=\"anyverbs matrix\" tests=\"%zu\" failures=\"%zu\" "
                  "errors=\"%zu\" skipped=\"%zu\" time=\"%.3f\">\n",
                  count, grid_count(grid, FAILED), count - grid->done, grid_count(grid, SKIPPED),
                  seconds);
    for (size_t i = 0; i < count; i++) {
        const struct cell *cell = &grid->cells[i];
        (void)fprintf(out, "    <testcase classname=\"%s\" name=\"%s\" time=\"%.3f\">\n",
                      cell->model, cell->variant, seconds_of(cell));
        if (i < grid->done)
            write_junit_details(cell, out);
        else
            (void)fputs("      <error message=\"the matrix ended before this run did\"/>\n", out);
        (void)fputs("    </testcase>\n", out);
    }
    (void)fputs("  </testsuite>\n</testsuites>\n", out);
}
