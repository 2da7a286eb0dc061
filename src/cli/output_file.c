#include "cli/output_file.h"

#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "cli/executable.h"

int output_file_vet(const char *option, const char *path)
{
    if (strcmp(basename(path), "-") == 0)
        log_message("%s cannot write to standard output; give it the name of a file", option);
    /* As in "--trace ./server 18515", where the option was taken for a switch. */
    else if (executable_is_at(path))
        log_message("%s would overwrite the program '%s'; give it the name of a file to write",
                    option, path);
    else
        return 0;
    return -EINVAL;
}
