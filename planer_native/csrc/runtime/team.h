/* Shares the tasks of one operation after another among threads.

   The threads are Python's. One calls and leads, and the helpers wait within `assist` for as long
   as it does, then return to sleep in Python. So nothing here needs the operating system. */
#pragma once

#include "runtime/operation.h"

enum { MOST_TASKS = 1 << 23 };

/* Some of the tasks of one operation, and no more than MOST_TASKS. */
typedef struct {
    const operation *kind;
    const void *record;
    const i64 *buffers;
    partition parts;
    float *scratch;
    i64 scratch_each, round, first, count;
} stage;

/* Its memory comes from Python, and starts as zeros. */
typedef struct team team;

/* For a team whose leaders ask for at most this many threads, which is below 2^15. */
i64 team_bytes(i64 threads);

/* `yield` gives up the processor, and may be NULL. */
void form_team(team *t, void (*yield)(void));

/* False if another caller leads the team. Otherwise the helpers below `threads` work for this
   caller, in its floating-point mode. */
bool take_lead(team *t, i64 threads);
void give_up_lead(team *t);

/* Return when all the tasks are done. Without a team, the caller does them alone. */
void run_stage(team *t, const stage *s);

/* Work as thread `index`, which is 1 or more, until no leader has wanted it for a moment. */
void assist(team *t, i64 index);
