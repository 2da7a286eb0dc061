/* Starting the tools that the settings ask for. */
#pragma once

/* Works once in a process. Returns 0, or -errno after saying why the first time. */
int tools_start(void);
