/* Runs a command as a child, in such a way that nobody notices the process in between. */
#pragma once

/* Replaces this process. Returns only on failure, with the exit status for it, after saying why. */
int command_execute(char **command);

/* Passes signals and stops on until the command ends, and leaves all signals blocked. Returns its
 * wait status, or -errno after saying why. */
int command_supervise(char **command);

/* Ends this process by `signal`, so that its parent sees that. */
_Noreturn void die_by_signal(int signal);
