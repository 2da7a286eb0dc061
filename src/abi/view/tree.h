/* The directory tree, inside the fabric directory, that stands in for sysfs and /dev/infiniband. */
#pragma once

/* Makes the tree if need be, and returns the absolute path of the directory that holds its sys/
 * and dev/. Returns NULL if that fails, having said why the first time. Thread-safe. */
const char *view_tree_root(void);

/* Brings the counters up to date, in a tree whose root the caller has been given. */
void view_tree_refresh(void);
