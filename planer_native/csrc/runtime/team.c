#include "runtime/team.h"

#define SHARED_LINE _Alignas(128) /* what one thread writes must not slow the others' reads */
#define READ(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)
#define WRITE(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELEASE)

/* A spin takes 10 to 40 ns. Helpers outlast the Python between two calls, and little more. */
enum { SPINS_BEFORE_YIELDING = 512, SPINS_BEFORE_SLEEPING = 24576 };

/* A thread's tasks: the next in the low half, and their end in the high half. Each thread gets the
   same share of every image, which it then tends to find in its own cache. */
typedef struct {
    SHARED_LINE uint64_t tasks;
} queue;

struct team {
    i64 threads;
    void (*yield)(void);
    SHARED_LINE uint32_t led, stages;
    const stage *current; /* valid for whoever holds one of its tasks */
    SHARED_LINE uint32_t unfinished;
    queue queues[];
};

i64 team_bytes(i64 threads) { return (i64)sizeof(team) + threads * (i64)sizeof(queue); }

void form_team(team *t, i64 threads, void (*yield)(void)) {
    t->threads = threads;
    t->yield = yield;
}

bool take_lead(team *t) { return !__atomic_exchange_n(&t->led, 1, __ATOMIC_ACQUIRE); }

void give_up_lead(team *t) { WRITE(t->led, 0); }

/* The thread that is waited for may need this very core. */
static void spin(const team *t, uint32_t spins) {
    if (spins % SPINS_BEFORE_YIELDING == 0 && t->yield) t->yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static void run_task(const stage *s, i64 index, i64 thread) {
    i64 columns = s->parts.column_parts, number = s->first + index;
    task t = {s->buffers,       s->parts,         s->round,
              number / columns, number % columns, s->scratch + thread * s->scratch_each};
    s->kind->run(s->record, &t);
}

/* A task from the front of one's own queue, or from the back of another's; -1 if it is empty. */
static i64 claim(queue *q, bool own) {
    uint64_t seen = READ(q->tasks);
    for (;;) {
        uint32_t next = (uint32_t)seen, end = (uint32_t)(seen >> 32);
        if (next >= end) return -1;
        uint64_t rest = own ? seen + 1 : seen - ((uint64_t)1 << 32);
        if (__atomic_compare_exchange_n(&q->tasks, &seen, rest, true, __ATOMIC_ACQ_REL,
                                        __ATOMIC_ACQUIRE)) {
            return own ? next : end - 1;
        }
    }
}

static void work(team *t, i64 thread) {
    uint32_t done = 0;
    for (i64 i = 0; i < t->threads; i++) {
        queue *q = &t->queues[(thread + i) % t->threads];
        for (i64 index; (index = claim(q, i == 0)) >= 0; done++)
            run_task(t->current, index, thread);
    }
    if (done) __atomic_fetch_sub(&t->unfinished, done, __ATOMIC_RELEASE);
}

void run_stage(team *t, const stage *s) {
    if (!t || s->count == 1) {
        for (i64 index = 0; index < s->count; index++) run_task(s, index, 0);
        return;
    }
    t->current = s;
    WRITE(t->unfinished, (uint32_t)s->count);
    for (i64 thread = 0; thread < t->threads; thread++) {
        uint64_t first = (uint64_t)divide_up(s->count * thread, t->threads);
        uint64_t end = (uint64_t)divide_up(s->count * (thread + 1), t->threads);
        WRITE(t->queues[thread].tasks, end << 32 | first);
    }
    __atomic_fetch_add(&t->stages, 1, __ATOMIC_RELEASE);
    work(t, 0);
    /* This waits for tasks and not for threads, so a helper that is asleep holds nobody up. */
    for (uint32_t spins = 1; READ(t->unfinished); spins++) spin(t, spins);
}

void assist(team *t, i64 index) {
    for (;;) {
        uint32_t seen = READ(t->stages);
        work(t, index);
        for (uint32_t spins = 1, idle = 0; READ(t->stages) == seen; spins++) {
            idle = READ(t->led) ? 0 : idle + 1;
            if (idle > SPINS_BEFORE_SLEEPING) return;
            spin(t, spins);
        }
    }
}
