#include "cli/executable.h"

#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/read_at.h"
#include "base/util.h"
#include "cli/text.h"

static bool find_command(const char *command, char path[PATH_MAX])
{
    if (strchr(command, '/'))
        return snprintf(path, PATH_MAX, "%s", command) < PATH_MAX && access(path, X_OK) == 0;
    const char *directory = getenv("PATH");
    for (directory = directory ? directory : "/bin:/usr/bin";; directory++) {
        int length = (int)strcspn(directory, ":");
        (void)snprintf(path, PATH_MAX, "%.*s%s%s", length, directory, length ? "/" : "", command);
        struct stat status;
        if (stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0)
            return true;
        directory += length;
        if (!*directory)
            return false;
    }
}

/* What counts for a script is its interpreter. */
static void follow_script(int file, char path[PATH_MAX])
{
    char line[256] = "";
    if (pread(file, line, sizeof line - 1, 0) < 0 || strncmp(line, "#!", 2) != 0)
        return;
    const char *name = line + 2 + strspn(line + 2, " \t");
    (void)snprintf(path, PATH_MAX, "%.*s", (int)strcspn(name, " \t\n"), name);
}

/* The loader itself has no interpreter either, but has a name as a library. */
static bool has_soname(int file, const ElfW(Phdr) * segment)
{
    ElfW(Dyn) entry;
    for (uint64_t at = segment->p_offset;
         read_at(file, &entry, sizeof entry, at) && entry.d_tag != DT_NULL; at += sizeof entry)
        if (entry.d_tag == DT_SONAME)
            return true;
    return false;
}

static const char *linking_obstacle(int file)
{
    ElfW(Ehdr) header;
    if (!read_at(file, &header, sizeof header, 0) || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return NULL;
    if (header.e_ident[EI_CLASS] == ELFCLASS32)
        return "is a 32-bit program, and the libraries of anyverbs are 64-bit";
    for (unsigned i = 0; i < header.e_phnum; i++) {
        ElfW(Phdr) segment;
        if (!read_at(file, &segment, sizeof segment, header.e_phoff + i * sizeof segment) ||
            segment.p_type == PT_INTERP ||
            (segment.p_type == PT_DYNAMIC && has_soname(file, &segment)))
            return NULL;
    }
    return "is linked statically, so LD_PRELOAD does not apply to it; link it dynamically";
}

static const char *privilege_obstacle(const char *path)
{
    struct stat status;
    struct statvfs mount;
    if (stat(path, &status) != 0 || statvfs(path, &mount) != 0 || (mount.f_flag & ST_NOSUID) ||
        prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1)
        return NULL;
    if ((status.st_mode & S_ISUID) && status.st_uid != getuid())
        return "is setuid, so the loader ignores LD_PRELOAD; run anyverbs as its owner";
    if ((status.st_mode & S_ISGID) && (status.st_mode & S_IXGRP) && status.st_gid != getgid())
        return "is setgid, so the loader ignores LD_PRELOAD; run a plain copy of it";
    if (getuid() != 0 && getxattr(path, "security.capability", NULL, 0) > 0)
        return "has file capabilities, so the loader ignores LD_PRELOAD; run a plain copy of it";
    return NULL;
}

static int open_without_waiting(const char *path)
{
    return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
}

void executable_warn_if_unreachable(const char *command)
{
    char path[PATH_MAX];
    if (!find_command(command, path))
        return;
    int file = open_without_waiting(path);
    follow_script(file, path);
    descriptor_close(&file);

    file = open_without_waiting(path);
    const char *obstacle = linking_obstacle(file);
    descriptor_close(&file);
    if (!obstacle)
        obstacle = privilege_obstacle(path);
    if (!obstacle)
        return;
    char *name = text_plain(path, "");
    log_message("warning: '%s' will see no device: it %s", name, obstacle);
    free(name);
}

bool executable_is_at(const char *path)
{
    struct stat status;
    char start[SELFMAG];
    /* Opening a FIFO would end its reader's input. */
    int file =
        stat(path, &status) == 0 && S_ISREG(status.st_mode) ? open_without_waiting(path) : -1;
    bool has_start = read_at(file, start, sizeof start, 0);
    descriptor_close(&file);
    return has_start && (memcmp(start, ELFMAG, SELFMAG) == 0 || memcmp(start, "#!", 2) == 0);
}
