/* The names of mistakes, and how often the processes of one run have made each. */
#pragma once

#include "base/settings.h"

enum mistake {
    BAD_LKEY,
    BAD_RKEY,
    BAD_TRANSITION,
    CQ_OVERRUN,
    LKEY_AS_RKEY,
    OVER_ACK,
    PSN_MISMATCH,
    RECV_TOO_SMALL,
    RNR_EXCEEDED,
    SQ_DEADLOCK,
    UNMAPPED_MEMORY,
    BUFFER_MODIFIED, /* from here on they are warnings */
    LEAK,
    MISSED_COMPLETION,
    MISSING_GRH,
    POST_REFUSED,
    QKEY_MISMATCH,
    SGE_OVERHANG,
    UNACKED_EVENTS,
    WAIT_UNARMED,
    MISTAKE_COUNT,
};

const char *mistake_name(enum mistake mistake);
const char *mistake_severity(enum mistake mistake);

/* These two return 0, or -errno after saying why. */

/* For the anyverbs command: makes a tally, and names it in the environment. */
int tally_open_run(const struct settings *settings);
/* For a program. Outside a run it keeps its own tally, and prints the summary when it exits. */
int tally_join_run(const struct settings *settings);

/* Returns false if its name is suppressed. */
bool tally_count(enum mistake mistake);

/* Prints the summary. Returns whether there were errors. */
bool tally_close_run(void);
