/* Shares the tasks of one operation after another among threads.

   The threads are Python's. One calls and leads, and the helpers wait within `assist` for as long
   as it does, then return to sleep in Python. So nothing here needs the operating system. */
#pragma once

#include "runtime/operation.h"

/* Some of the tasks of one operation. */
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

i64 team_bytes(i64 threads);

/* `yield` gives up the processor, and may be NULL. */
void form_team(team *t, i64 threads, void (*yield)(void));

/* False if another caller leads the team. */
bool take_lead(team *t);
void give_up_lead(team *t);

/* Return when all the tasks are done. Without a team, the caller does them alone. */
void run_stage(team *t, const stage *s);

/* Work as thread `index`, which is 1 or more, until the team has been idle for a moment. */
void assist(team *t, i64 index);
