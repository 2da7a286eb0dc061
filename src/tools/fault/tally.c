#include "tools/fault/tally.h"

#include <sys/mman.h>

#include "base/hash.h"
#include "tools/run_tally.h"

#define TALLY_VARIABLE "ANYVERBS_FAULT_TALLY"

int tally_create(const struct settings *settings, struct owned_file *file)
{
    int error = run_tally_create(file, settings->fabric, TALLY_VARIABLE, sizeof(struct tally));
    if (!error)
        ((struct tally *)file->memory)->rules_hash = hash_text(HASH_START, settings->fault);
    return error;
}

struct tally *tally_find(const struct settings *settings)
{
    struct tally *tally = owned_file_join(getenv(TALLY_VARIABLE), sizeof *tally);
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
