/* What Python calls. library.py declares the same functions. */
#include "arithmetic/integers.h"
#include "runtime/team.h"

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

/* shared_records.py defines EACH_OPERATION, and LAYOUT, which is a hash of all that is shared. */
#define DECLARE(name) extern const operation name##_operation;
EACH_OPERATION(DECLARE)
#define LIST(name) &name##_operation,
static const operation *const operations[] = {EACH_OPERATION(LIST)};

/* It is followed by the operation's record, of `length` fields. */
typedef struct {
    i64 kind, length;
} header;

/* One run of a table, which may take several calls of `planer_run`. Addresses are integers. */
typedef struct {
    i64 position, next_task; /* how far it has come */
    i64 table, table_length;
    i64 team, threads;
    i64 scratch, scratch_each;
    i64 cycles; /* after about this many on each thread, return so that Python can see Ctrl-C */
    i64 buffers[];
} call;

EXPORT int planer_layout(void) { return LAYOUT; }
EXPORT int planer_lanes(void) { return LANES; }
EXPORT int planer_tile_rows(void) { return TILE_ROWS; }
EXPORT int planer_panel(void) { return PANEL; }
EXPORT int planer_largest_quad_weight(void) { return LARGEST_QUAD_WEIGHT; }

/* The floats of scratch that each thread needs. */
EXPORT void planer_measure(call *c) {
    const i64 *table = (const i64 *)(uintptr_t)c->table;
    c->scratch_each = 0;
    for (i64 position = 0; position < c->table_length;) {
        const header *h = (const header *)(table + position);
        i64 needed = operations[h->kind]->split(h + 1, c->threads).scratch;
        c->scratch_each = most(c->scratch_each, round_up(needed, 2 * LINE_FLOATS));
        position += 2 + h->length;
    }
}

/* Run an operation's next round, or a part of a long one. Returns the cycles that this took. */
static i64 run_some_tasks(call *c, const header *h, team *helpers, i64 working) {
    stage s = {.kind = operations[h->kind],
               .record = h + 1,
               .buffers = c->buffers,
               .scratch = (float *)(uintptr_t)c->scratch,
               .scratch_each = c->scratch_each};
    s.parts = s.kind->split(s.record, c->threads);
    const i64 tasks = s.parts.row_parts * s.parts.column_parts, each = s.parts.cycles / tasks + 1;
    const i64 at_once = least(round_up(c->cycles * working / each + 1, working), MOST_TASKS);
    s.round = c->next_task / tasks;
    s.first = c->next_task % tasks;
    s.count = least(tasks - s.first, at_once);
    run_stage(helpers, &s);
    c->next_task += s.count;
    if (c->next_task == tasks * (1 + s.parts.repeats))
        c->position += 2 + h->length, c->next_task = 0;
    return s.count * each;
}

/* Continue the run, and return whether it has ended. No task is under way on return. */
EXPORT int planer_run(call *c) {
    const i64 *table = (const i64 *)(uintptr_t)c->table;
    team *helpers = (team *)(uintptr_t)c->team;
    if (helpers && !take_lead(helpers, c->threads)) helpers = NULL;
    i64 working = helpers ? c->threads : 1, budget = c->cycles * working;
    while (c->position < c->table_length && budget > 0) {
        budget -= run_some_tasks(c, (const header *)(table + c->position), helpers, working);
    }
    if (helpers) give_up_lead(helpers);
    return c->position == c->table_length;
}

EXPORT int planer_team_bytes(int threads) { return (int)team_bytes(threads); }
EXPORT void planer_form_team(team *t, void (*yield)(void)) { form_team(t, yield); }
EXPORT void planer_assist(team *t, int index) { assist(t, index); }

#ifdef __x86_64__
#include <cpuid.h>

static bool has_all(unsigned found, unsigned wanted) { return (found & wanted) == wanted; }

/* The x86-64 level of the processor and the system: 1, 3 (AVX2), 4 (AVX-512) or 5 (its VNNI). */
EXPORT int planer_x86_level(void) {
    enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xe6 };
    unsigned a, b, c, d, saved;
    if (!__get_cpuid(1, &a, &b, &c, &d)) return 1;
    if (!has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_MOVBE | bit_F16C)) return 1;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!has_all(saved, SAVES_YMM) || !__get_cpuid_count(7, 0, &a, &b, &c, &d)) return 1;
    if (!has_all(b, bit_AVX2 | bit_BMI | bit_BMI2)) return 1;
    unsigned avx512 = bit_AVX512F | bit_AVX512DQ | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL;
    if (!has_all(saved, SAVES_ZMM) || !has_all(b, avx512)) return 3;
    return has_all(c, bit_AVX512VNNI) ? 5 : 4;
}
#endif
