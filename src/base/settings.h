/* The options of `anyverbs run`, which reach the library as ANYVERBS_* variables. */
#pragma once

#include <limits.h>
#include <stdbool.h>

enum { MAX_DEVICES = 16 };

enum link_layer_choice { LINK_LAYER_OF_MODEL, LINK_LAYER_ETHERNET, LINK_LAYER_INFINIBAND };

/* The fastest way by which WRITE and READ may reach a peer's memory; each allows those after it. */
enum copy_way { COPY_PROCESS_VM, COPY_DESCRIPTOR, COPY_RING };

struct settings {
    char fabric[PATH_MAX]; /* absolute */
    unsigned devices;
    enum link_layer_choice link_layer;
    enum copy_way copy;
};

/* This process's settings, read from the environment once. Returns NULL if one is bad, having
 * said why the first time. */
const struct settings *settings_get(void);
