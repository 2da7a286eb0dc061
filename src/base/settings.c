#include "base/settings.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/util.h"

static const char BLANKS[] = " \t\n\v\f\r";

/* Not tolower(), which follows the application's locale: Turkish has another lower-case I. */
static char choice_character(char typed)
{
    if (typed >= 'A' && typed <= 'Z')
        return (char)(typed - 'A' + 'a');
    return (char)(typed == '_' ? '-' : typed);
}

static void fold_choice(struct setting_value *value)
{
    for (char *c = value->text; *c; c++)
        *c = choice_character(*c);
}

/* The position of the value among the row's choices, or -1. */
static int find_choice(const struct setting *row, struct setting_value *value)
{
    fold_choice(value);
    const char *choice = row->argument;
    for (int position = 0; *choice; position++) {
        size_t length = strcspn(choice, "|");
        if (strlen(value->text) == length && strncmp(value->text, choice, length) == 0)
            return position;
        choice += length + (choice[length] == '|');
    }
    return -1;
}

/* Drops "." components and repeated or trailing slashes, which would hide a final symlink. */
static void tidy_absolute_path(char *path)
{
    char *out = path;
    for (const char *in = path; *in;) {
        in += strspn(in, "/");
        size_t length = strcspn(in, "/");
        if (length > 1 || (length == 1 && *in != '.')) {
            *out++ = '/';
            memmove(out, in, length);
            out += length;
        }
        in += length;
    }
    if (out == path)
        *out++ = '/';
    *out = '\0';
}

static const char *parse_fabric(UNUSED const struct setting *row, struct setting_value *value,
                                struct settings *settings)
{
    char here[PATH_MAX];
    const char *base = "";
    const char *rest = value->text;

    /* Shells leave the tilde of --fabric=~/dir alone. */
    if (rest[0] == '~' && (rest[1] == '/' || rest[1] == '\0')) {
        base = getenv("HOME");
        rest++;
        if (!base || base[0] != '/')
            return "HOME does not name a directory";
    } else if (rest[0] != '/') {
        base = getcwd(here, sizeof here);
        if (!base)
            return "the path is relative, and the current directory is gone";
    }

    int length = snprintf(settings->fabric, sizeof settings->fabric, "%s/%s", base, rest);
    if (length > MAX_FABRIC_PATH)
        return "the path is too long";
    tidy_absolute_path(settings->fabric);
    /* A name that really ends in a blank needs a slash, or the next parse would trim it. */
    char *end = stpcpy(value->text, settings->fabric);
    if (strchr(BLANKS, end[-1]))
        memcpy(end, "/", sizeof "/");
    return NULL;
}

static const char *parse_devices(UNUSED const struct setting *row, struct setting_value *value,
                                 struct settings *settings)
{
    _Static_assert(MAX_DEVICES == 16, "the message below and the help state the limit");
    char *end;
    long count = strtol(value->text, &end, 10);
    if (*end || count < 1 || count > MAX_DEVICES)
        return "expected a number from 1 to 16";
    settings->devices = (unsigned)count;
    (void)snprintf(value->text, sizeof value->text, "%ld", count);
    return NULL;
}

/* The names belong to a higher layer, which checks this one. */
static const char *parse_model(UNUSED const struct setting *row, struct setting_value *value,
                               struct settings *settings)
{
    fold_choice(value);
    (void)snprintf(settings->model, sizeof settings->model, "%.*s", (int)sizeof settings->model - 1,
                   value->text);
    return NULL;
}

static const char NO_SUCH_CHOICE[] = "expected one of ";

static const char *parse_link_layer(const struct setting *row, struct setting_value *value,
                                    struct settings *settings)
{
    int position = find_choice(row, value);
    if (position < 0)
        return NO_SUCH_CHOICE;
    settings->link_layer = (enum link_layer_choice)(LINK_LAYER_ETHERNET + position);
    return NULL;
}

static const char *parse_copy(const struct setting *row, struct setting_value *value,
                              struct settings *settings)
{
    int position = find_choice(row, value);
    if (position < 0)
        return NO_SUCH_CHOICE;
    settings->copy = (enum copy_way)position;
    return NULL;
}

/* Choices are listed in the order of their enum. */
const struct setting setting_table[] = {
    {"fabric", "DIR", "Processes that name the same directory are cabled together.",
     "/tmp/anyverbs-UID", parse_fabric},
    {"devices", "N", "Devices anyverbs0, anyverbs1, ..., with one port each; at most 16.", "1",
     parse_devices},
    {"model", "NAME", "The adapter to behave as; 'anyverbs models' lists them.", "native",
     parse_model},
    {"link-layer", "ethernet|infiniband", "What the ports report.",
     "the model's; ethernet if it has both", parse_link_layer},
    {"copy", "process-vm|descriptor|ring",
     "The fastest way in which WRITE and READ may reach a peer's memory.\n"
     "Where a way does not work, the next one is used.",
     "process-vm", parse_copy},
};
const size_t setting_count = ARRAY_LENGTH(setting_table);

void settings_init_defaults(struct settings *settings)
{
    *settings = (struct settings){
        .devices = 1,
        .model = "native",
        .link_layer = LINK_LAYER_OF_MODEL,
        .copy = COPY_PROCESS_VM,
    };
    /* Not TMPDIR or XDG_RUNTIME_DIR: they differ between a desktop, ssh, su and cron. */
    (void)snprintf(settings->fabric, sizeof settings->fabric, "/tmp/anyverbs-%u", geteuid());
}

struct setting_variable setting_variable(const struct setting *row)
{
    struct setting_variable variable;
    (void)snprintf(variable.name, sizeof variable.name, "ANYVERBS_%s", row->name);
    for (char *c = variable.name; *c; c++) {
        if (*c == '-')
            *c = '_';
        else if (*c >= 'a' && *c <= 'z')
            *c = (char)(*c - 'a' + 'A');
    }
    return variable;
}

const char *setting_from_environment(const struct setting *row)
{
    struct setting_variable variable = setting_variable(row);
    const char *text = getenv(variable.name);
    return text && text[strspn(text, BLANKS)] ? text : NULL;
}

static const char *trim(const char *text, struct setting_value *value)
{
    text += strspn(text, BLANKS);
    size_t length = strlen(text);
    while (length && strchr(BLANKS, text[length - 1]))
        length--;
    if (length == 0)
        return "the value is empty";
    if (length >= sizeof value->text)
        return "the value is too long";
    memcpy(value->text, text, length);
    value->text[length] = '\0';
    return NULL;
}

int setting_parse(const struct setting *row, const char *source, const char *text,
                  struct setting_value *clean, struct settings *settings)
{
    const char *problem = trim(text, clean);
    if (!problem)
        problem = row->parse(row, clean, settings);
    if (!problem)
        return 0;

    enum { SHOWN = 256 };
    log_message("bad %s '%.*s%s': %s%s", source, SHOWN, text, strlen(text) > SHOWN ? "..." : "",
                problem, problem == NO_SUCH_CHOICE ? row->argument : "");
    return -EINVAL;
}

static struct settings process_settings;
static bool process_settings_valid;

static void read_environment(void)
{
    settings_init_defaults(&process_settings);
    process_settings_valid = true;
    for (const struct setting *row = setting_table; row < setting_table + setting_count; row++) {
        const char *text = setting_from_environment(row);
        struct setting_variable variable = setting_variable(row);
        struct setting_value clean;
        if (text && setting_parse(row, variable.name, text, &clean, &process_settings) < 0)
            process_settings_valid = false;
    }
}

const struct settings *settings_get(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_environment);
    return process_settings_valid ? &process_settings : NULL;
}
