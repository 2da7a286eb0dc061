#include "cli/options.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "cli/environment.h"
#include "model/model.h"

/* getopt_long() returns this plus the row of the table. */
enum { FIRST_SETTING = 256 };

static int apply(const struct setting *row, const char *source, const char *text,
                 struct settings *settings)
{
    struct setting_value clean;
    int error = setting_parse(row, source, text, &clean, settings);
    if (error)
        return error;
    struct setting_variable variable = setting_variable(row);
    return environment_set(variable.name, clean.text);
}

static int apply_option(const struct setting *row, const char *text, struct settings *settings)
{
    if (!row->argument && !text)
        text = "1";
    char source[sizeof(struct setting_variable)];
    (void)snprintf(source, sizeof source, "--%s", row->name);
    /* In "--fabric -- COMMAND" and "--fabric --devices 2", the value was forgotten. */
    if (!text || strncmp(text, "--", 2) == 0) {
        log_message("%s needs a value: %s", source, row->argument ? row->argument : "1 or 0");
        return -EINVAL;
    }
    const char *earlier = (const char *)settings + row->field;
    char joined[2 * sizeof(struct setting_value)];
    if (row->separator && *earlier) {
        (void)snprintf(joined, sizeof joined, "%s%s%s", earlier, row->separator, text);
        text = joined;
    }
    return apply(row, source, text, settings);
}

static int read_arguments(int argc, char **argv, const struct option *known,
                          struct options *options)
{
    for (int error = 0; !options->help;) {
        const char *word = argv[optind];
        /* "+" leaves the command's own options alone, and ":" the messages to us. */
        int found = getopt_long(argc, argv, "+:h", known, NULL);
        if (found == -1)
            break;
        if (found == '?') {
            log_message("unknown option '%s'; see 'anyverbs --help'", word);
            return -EINVAL;
        }
        if (found == 'h')
            options->help = true;
        else if (found == ':')
            error = apply_option(&setting_table[optopt - FIRST_SETTING], NULL, &options->settings);
        else
            error = apply_option(&setting_table[found - FIRST_SETTING], optarg, &options->settings);
        if (error)
            return error;
    }
    options->operands = argv + optind;
    return 0;
}

/* Runs after the arguments, which have replaced the variables that they override. */
static int read_variables(struct settings *settings)
{
    for (const struct setting *row = setting_table; row < setting_table + setting_count; row++) {
        const char *text = setting_from_environment(row);
        struct setting_variable variable = setting_variable(row);
        int error = text ? apply(row, variable.name, text, settings) : 0;
        if (error)
            return error;
    }
    return 0;
}

int options_parse(int argc, char **argv, struct options *options)
{
    struct option *known = calloc(setting_count + 2, sizeof *known);
    if (!known) {
        log_message("out of memory");
        return -ENOMEM;
    }
    for (size_t i = 0; i < setting_count; i++)
        known[i] =
            (struct option){setting_table[i].name,
                            setting_table[i].argument ? required_argument : optional_argument, NULL,
                            FIRST_SETTING + (int)i};
    known[setting_count] = (struct option){"help", no_argument, NULL, 'h'};

    *options = (struct options){0};
    settings_init_defaults(&options->settings);
    int error = read_arguments(argc, argv, known, options);
    free(known);
    if (error || options->help)
        return error;
    error = read_variables(&options->settings);
    return error || model_for(&options->settings) ? error : -EINVAL;
}

void options_print_help(FILE *out)
{
    for (const struct setting *row = setting_table; row < setting_table + setting_count; row++) {
        (void)fprintf(out, "  --%s%s%s\n", row->name, row->argument ? " " : "",
                      row->argument ? row->argument : "");
        for (const char *line = row->help; *line;) {
            size_t length = strcspn(line, "\n");
            (void)fprintf(out, "      %.*s\n", (int)length, line);
            line += length + (line[length] == '\n');
        }
        struct setting_variable variable = setting_variable(row);
        (void)fprintf(out, "      Variable: %s. Default: %s.\n", variable.name, row->help_default);
    }
}
