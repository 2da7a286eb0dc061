#include "link/shm/truncation.h"

#include <signal.h>

static _Thread_local struct {
    const struct view *volatile view;
    size_t *volatile permit;
    volatile bool faulted;
    bool mask_is_known, takes_signal;
} guard __attribute__((tls_model("initial-exec")));

static void restore_default(void)
{
    sigaction(SIGBUS, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
}

static void on_bus_error(int signal, siginfo_t *info, UNUSED void *context)
{
    const struct view *view = guard.view;
    if (view && info->si_code > 0 &&
        (uintptr_t)info->si_addr - (uintptr_t)view->memory < view->bytes) {
        *guard.permit = 0;
        guard.faulted = true;
        return;
    }
    restore_default();
    (void)raise(signal);
}

bool truncation_catch(void)
{
    struct sigaction ours = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    struct sigaction present;
    sigaction(SIGBUS, NULL, &present);
    return present.sa_sigaction == on_bus_error ||
           (present.sa_handler == SIG_DFL && sigaction(SIGBUS, &ours, NULL) == 0);
}

bool truncation_begin(const struct view *view, size_t *permit)
{
    if (UNLIKELY(!guard.mask_is_known)) {
        sigset_t blocked;
        pthread_sigmask(SIG_BLOCK, NULL, &blocked);
        guard.takes_signal = !sigismember(&blocked, SIGBUS);
        guard.mask_is_known = true;
    }
    guard.faulted = false;
    guard.permit = permit;
    guard.view = guard.takes_signal ? view : NULL;
    return guard.takes_signal;
}

bool truncation_end(void)
{
    guard.view = NULL;
    return guard.faulted;
}
