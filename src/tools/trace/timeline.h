/* The trace file. Any number of processes add to it, and between their writes it is whole JSON. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Marks the file as in use until this process ends. One that nobody else is using starts empty if
 * `afresh`, or if it is no trace. Returns 0, or -errno after saying why. */
int timeline_join(const char *path, bool afresh);

/* Adds whole events; the text may be altered. `*attempt` is where they are being written, so that
 * if this process is killed, another can call again with the same text and add only the rest. It
 * is 0 at first. Returns 0, or -errno after saying why. */
int timeline_append(const char *path, char *text, size_t length, volatile uint64_t *attempt);
