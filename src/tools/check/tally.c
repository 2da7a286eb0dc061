#include "tools/check/tally.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/util.h"
#include "fabric/directory.h"
#include "tools/mapped_file.h"
#include "tools/plain_name.h"

#define TALLY_VARIABLE "ANYVERBS_CHECK_TALLY"
#define SEPARATORS ", \t\n"

static const char *const names[MISTAKE_COUNT] = {
    [BAD_LKEY] = "bad-lkey",
    [BAD_RKEY] = "bad-rkey",
    [BAD_TRANSITION] = "bad-transition",
    [CQ_OVERRUN] = "cq-overrun",
    [LKEY_AS_RKEY] = "lkey-as-rkey",
    [OVER_ACK] = "over-ack",
    [PSN_MISMATCH] = "psn-mismatch",
    [RECV_TOO_SMALL] = "recv-too-small",
    [RNR_EXCEEDED] = "rnr-exceeded",
    [SQ_DEADLOCK] = "sq-deadlock",
    [UNMAPPED_MEMORY] = "unmapped-memory",
    [BUFFER_MODIFIED] = "buffer-modified",
    [LEAK] = "leak",
    [MISSED_COMPLETION] = "missed-completion",
    [MISSING_GRH] = "missing-grh",
    [POST_REFUSED] = "post-refused",
    [QKEY_MISMATCH] = "qkey-mismatch",
    [SGE_OVERHANG] = "sge-overhang",
    [UNACKED_EVENTS] = "unacked-events",
    [WAIT_UNARMED] = "wait-unarmed",
};

struct tally {
    _Atomic uint64_t counts[MISTAKE_COUNT], suppressed;
};

static struct tally own, *tally = &own;
static bool is_suppressed[MISTAKE_COUNT];
static bool is_fork_child;
static char path[PATH_MAX + 32];
static pid_t maker;

static bool is_error(enum mistake mistake)
{
    return mistake < BUFFER_MODIFIED;
}

const char *mistake_name(enum mistake mistake)
{
    return names[mistake];
}

const char *mistake_severity(enum mistake mistake)
{
    return is_error(mistake) ? "error" : "warning";
}

static int refuse_name(const char *word, int length)
{
    char known[512] = "";
    for (size_t i = 0, used = 0; i < MISTAKE_COUNT; i++)
        used +=
            (size_t)snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", names[i]);
    log_message("--suppress: no report is named '%.*s'; the names are %s", length, word, known);
    return -EINVAL;
}

/* Takes a name in either case, with _ for -, and as a report spells it: "warning[leak]". */
static int suppress(const char *word, size_t length)
{
    char name[32] = "";
    const char *bracket = memchr(word, '[', length);
    const char *start = bracket ? bracket + 1 : word;
    for (size_t i = 0; start + i < word + length && start[i] != ']' && i < sizeof name - 1; i++)
        name[i] = (char)(start[i] == '_' ? '-' : start[i]);
    for (size_t i = 0; i < MISTAKE_COUNT; i++) {
        if (strcasecmp(name, names[i]) == 0) {
            is_suppressed[i] = true;
            return 0;
        }
    }
    return refuse_name(word, (int)length);
}

static int read_suppressions(const char *list)
{
    int error = 0;
    for (list += strspn(list, SEPARATORS); *list && !error; list += strspn(list, SEPARATORS)) {
        size_t length = strcspn(list, SEPARATORS);
        error = suppress(list, length);
        list += length;
    }
    return error;
}

static bool print_summary(const char *whose)
{
    char list[1024] = "";
    uint64_t errors = 0;
    uint64_t warnings = 0;
    for (size_t i = 0, used = 0; i < MISTAKE_COUNT; i++) {
        uint64_t count = tally->counts[i];
        *(is_error((enum mistake)i) ? &errors : &warnings) += count;
        if (count)
            used += (size_t)snprintf(list + used, sizeof list - used, "%s %" PRIu64 " %s",
                                     used ? "," : ":", count, names[i]);
    }
    char suppressed[48] = "";
    if (tally->suppressed)
        (void)snprintf(suppressed, sizeof suppressed, " (%" PRIu64 " suppressed)",
                       tally->suppressed);
    log_message("check%s found %" PRIu64 " error%s and %" PRIu64 " warning%s%s%s", whose, errors,
                errors == 1 ? "" : "s", warnings, warnings == 1 ? "" : "s", list, suppressed);
    return errors > 0;
}

static void remove_file(void)
{
    if (getpid() == maker)
        unlink(path);
}

int tally_open_run(const struct settings *settings)
{
    int error = read_suppressions(settings->suppress);
    if (error || !settings->check)
        return error;
    int directory = fabric_directory_open(settings->fabric);
    if (directory < 0)
        return directory;
    close(directory);

    (void)snprintf(path, sizeof path, "%s/check-tally-XXXXXX", settings->fabric);
    int file = mkostemp(path, O_CLOEXEC);
    maker = getpid();
    bool made = file >= 0 && atexit(remove_file) == 0 && (tally = file_map(file, sizeof *tally)) &&
                setenv(TALLY_VARIABLE, path, 1) == 0;
    if (!made) {
        error = -errno;
        log_message("cannot keep a tally of reports in '%s': %s", settings->fabric,
                    strerror(errno));
    }
    descriptor_close(&file);
    return error;
}

bool tally_close_run(void)
{
    remove_file();
    return print_summary("");
}

static void start_afresh(void)
{
    for (size_t i = 0; i < MISTAKE_COUNT; i++)
        own.counts[i] = 0;
    own.suppressed = 0;
    is_fork_child = true;
}

static void print_own_summary(void)
{
    bool worth_saying = !is_fork_child;
    for (size_t i = 0; i < MISTAKE_COUNT; i++)
        worth_saying |= own.counts[i] > 0;
    char whose[128];
    (void)snprintf(whose, sizeof whose, " of %s (process %d)", plain_name().text, getpid());
    if (worth_saying)
        print_summary(whose);
}

int tally_join_run(const struct settings *settings)
{
    int error = read_suppressions(settings->suppress);
    if (error)
        return error;
    const char *given = getenv(TALLY_VARIABLE);
    int file = given ? open(given, O_RDWR | O_CLOEXEC) : -1;
    struct stat status;
    bool is_tally = file >= 0 && fstat(file, &status) == 0 && status.st_size == sizeof *tally;
    struct tally *shared = is_tally ? file_map(file, sizeof *tally) : NULL;
    descriptor_close(&file);
    if (shared) {
        tally = shared;
        return 0;
    }
    if (atexit(print_own_summary) == 0 && pthread_atfork(NULL, NULL, start_afresh) == 0)
        return 0;
    log_message("cannot start --check: out of memory");
    return -ENOMEM;
}

bool tally_count(enum mistake mistake)
{
    atomic_fetch_add(is_suppressed[mistake] ? &tally->suppressed : &tally->counts[mistake], 1);
    return !is_suppressed[mistake];
}
