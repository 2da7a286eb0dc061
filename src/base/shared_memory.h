/* Memory that is handed to other processes as a descriptor. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/mappings.h"

/* Returns a descriptor for `bytes` of zeroes that can grow but never shrink, or -errno. Both
 * set errno too. */
int shared_memory_create(const char *name, size_t bytes);
int shared_memory_grow(int fd, uint64_t bytes);

/* Maps part of such memory; a fork child does not inherit the mapping. Returns NULL with errno
 * set, to EPROTO if the memory is too short or could shrink under us. */
void *shared_memory_map(int fd, uint64_t offset, size_t bytes, int protection);

/* Accepts NULL. */
void shared_memory_unmap(const void *memory, size_t bytes);

/* Whether `fd` is a descriptor of this regular file. */
bool shared_memory_is(int fd, struct file_id file);

/* Returns one of this process's descriptors of the file, or -1. It is borrowed, and is not one that
 * is only a path. */
int shared_memory_find(struct file_id file);

/* Opens the file of a descriptor anew. Returns a descriptor, or -1. */
int shared_memory_reopen(int fd, int flags);
