/* A fork child expects its own copy of memory that the program thinks private. Our files are not
 * inherited, so the parent copies them just before the fork, and the child moves the copies in. */
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"
#include "core/sharing/pieces.h"
#include "core/sharing/reach.h"

static struct piece *snapshots;

static void before_fork(void)
{
    bool any = false;
    for (struct shared_file *file = file_after(NULL); file; file = file_after(file))
        any |= file->origin != FILE_OF_PROGRAM;
    if (!any)
        return;
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    bool complete = pieces_find(NULL, &snapshots);
    for (struct piece *piece = snapshots; piece; piece = piece->next) {
        piece->copy = pages_map(0, piece_bytes(piece));
        complete &= piece->copy != NULL;
        if (piece->copy)
            file_read(piece->file, &piece->mapping, piece->copy);
    }
    if (!complete)
        log_message("out of memory or descriptors: a fork child will lack some registered memory");
    pthread_setcancelstate(cancel_state, NULL);
}

static void after_fork_in_parent(void)
{
    if (!snapshots)
        return;
    for (const struct piece *piece = snapshots; piece; piece = piece->next)
        if (piece->copy)
            syscall(SYS_munmap, piece->copy, piece_bytes(piece));
    pieces_free(snapshots);
    snapshots = NULL;
}

static void after_fork_in_child(void)
{
    for (const struct piece *piece = snapshots; piece; piece = piece->next)
        if (piece->copy && pages_move(piece->copy, piece->mapping.start, piece_bytes(piece)))
            mprotect(address_to_pointer(piece->mapping.start), piece_bytes(piece),
                     piece->mapping.protection);
    pieces_free(snapshots);
    snapshots = NULL;
    for (struct shared_file *file = file_after(NULL); file; file = file_after(file))
        file_forget(file);
    reach_after_fork_in_child();
}

/* At load, so that the copy comes after later handlers have prepared, the one that takes the
 * control lock among them, and is in place before they run in the child. */
__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}
