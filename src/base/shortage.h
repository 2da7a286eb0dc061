/* Messages for failures that a limit of the process may have caused. Both keep errno. */
#pragma once

/* Names each limit that is set and can lie behind this -errno, once in a process. Accepts 0, and
 * returns `error`. */
int shortage_explain(int error);

/* Says "MESSAGE: ERROR", and then explains the -errno as above. Returns it. */
int log_failure(int error, const char *format, ...) __attribute__((format(printf, 2, 3), cold));
