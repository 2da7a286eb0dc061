/* What an id knows about its QP and its peer's. See struct cm_operations. */
#pragma once

#include "cm/id.h"

int id_qp_attributes(struct cm_handle *handle, struct ibv_qp_attr *attr, int *mask);
int id_remote_ece(struct cm_handle *handle, struct ibv_ece *ece);
