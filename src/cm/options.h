/* rdma_set_option(). */
#pragma once

#include "cm/id.h"

int id_set_option(struct cm_handle *handle, int level, int name, const void *value, size_t size);
