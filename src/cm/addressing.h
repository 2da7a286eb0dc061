/* Binding, listening and resolving. See struct cm_operations. */
#pragma once

#include "cm/id.h"

int id_bind(struct cm_handle *handle, const struct sockaddr *address);
int id_listen(struct cm_handle *handle, int backlog);
int id_resolve_address(struct cm_handle *handle, const struct sockaddr *source,
                       const struct sockaddr *destination);
int id_resolve_route(struct cm_handle *handle);

/* Ends the resolution of a route with this path. */
int id_take_path(struct id *id, const struct cm_path *path);
