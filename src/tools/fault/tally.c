#include "tools/fault/tally.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>

#include "base/descriptor.h"
#include "base/hash.h"
#include "base/log.h"
#include "fabric/directory.h"
#include "tools/mapped_file.h"

#define TALLY_VARIABLE "ANYVERBS_FAULT_TALLY"

struct tally_name {
    char text[32];
};

static struct tally_name tally_name(unsigned long number)
{
    struct tally_name name;
    (void)snprintf(name.text, sizeof name.text, "fault-tally-%lu", number);
    return name;
}

/* A run locks its file, and a later run uses it again. */
static int claim_file(int directory, unsigned long *number)
{
    for (*number = 0;; ++*number) {
        int file = openat(directory, tally_name(*number).text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
        if (file < 0)
            return -errno;
        int error = flock(file, LOCK_EX | LOCK_NB) == 0 ? 0 : -errno;
        if (!error)
            return file;
        close(file);
        if (error != -EWOULDBLOCK)
            return error;
    }
}

struct tally *tally_create(const struct settings *settings)
{
    int directory = fabric_directory_open(settings->fabric);
    if (directory < 0)
        return NULL;
    unsigned long number;
    int file = claim_file(directory, &number);
    close(directory);
    struct tally *tally = file < 0 ? NULL : file_map(file, sizeof *tally);
    char text[32];
    (void)snprintf(text, sizeof text, "%lu", number);
    if (!tally || setenv(TALLY_VARIABLE, text, 1) != 0) {
        log_message("cannot keep a tally of faults in '%s': %s", settings->fabric,
                    strerror(file < 0 ? -file : errno));
        return NULL;
    }
    *tally = (struct tally){.rules_hash = hash_text(HASH_START, settings->fault)};
    return tally;
}

struct tally *tally_find(const struct settings *settings)
{
    const char *number = getenv(TALLY_VARIABLE);
    int directory = number ? fabric_directory_open(settings->fabric) : -1;
    if (directory < 0)
        return NULL;
    int file = openat(directory, tally_name(strtoul(number, NULL, 10)).text, O_RDWR | O_CLOEXEC);
    bool run_goes_on = file >= 0 && flock(file, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    struct tally *tally = run_goes_on ? file_map(file, sizeof *tally) : NULL;
    descriptor_close(&file);
    descriptor_close(&directory);
    if (tally && tally->rules_hash != hash_text(HASH_START, settings->fault)) {
        munmap(tally, sizeof *tally);
        return NULL;
    }
    return tally;
}

struct tally *tally_create_own(void)
{
    void *tally =
        mmap(NULL, sizeof(struct tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return tally == MAP_FAILED ? NULL : tally;
}
