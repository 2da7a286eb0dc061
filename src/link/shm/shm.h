/* The shared-memory link, which reaches the members of this fabric. */
#pragma once

#include "fabric/member.h"
#include "link/link.h"

/* Returns NULL if memory is short. */
struct link *shm_link_create(struct member *member, struct link_client *client);
