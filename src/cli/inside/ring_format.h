/* Reading a model's CQ ring from outside. */
#pragma once

#include <stdio.h>

#include "cli/inside/snapshot.h"

enum { MAX_ENTRY_BYTES = 64 };

struct ring_format {
    const char *model;
    uint32_t header_bytes, entry_bytes;
    bool frees_finished_sends; /* and does not wait for a poll */
    /* Sets `first`, `filled` and `in_software`, which the caller checks. */
    void (*measure)(const struct seen_process *process, struct seen_cq *cq);
    /* Writes the entry's own fields, with a tab between them. */
    void (*describe)(const void *entry, FILE *out);
    /* Optional, where a request's cookie is not its wr_id. Returns false for the driver's own. */
    bool (*restore_wr_id)(const struct seen_process *process, const struct seen_queue *queue,
                          uint32_t position, uint64_t *wr_id);
};

/* NULL for a model that has none. */
const struct ring_format *ring_format_of(const char *model);

/* Fills in all that follows the CQ's record. */
void ring_measure(const struct seen_process *process, struct seen_cq *cq);

/* Writes a table's row for the entry that is `age` polls from being returned. */
void ring_describe(const struct seen_process *process, const struct seen_cq *cq, uint32_t age,
                   FILE *out);

/* For the formats. */

/* In a ring whose entries have a bit that flips with each lap, finds the slot written next. */
uint32_t ring_find_lap_end(const struct seen_process *process, const struct seen_cq *cq,
                           size_t byte, uint8_t bit);
uint8_t ring_read_byte(const struct seen_process *process, const struct seen_cq *cq, uint32_t slot,
                       size_t byte);
void ring_set_span(struct seen_cq *cq, uint32_t consumer_slot, uint32_t producer_slot);

extern const struct ring_format native_format, mlx4_format, cxgb4_format, ehca_format,
    pvrdma_format, rdmavt_format;
