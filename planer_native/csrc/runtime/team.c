#include "runtime/team.h"

#define SHARED_LINE _Alignas(128) /* what one thread writes must not slow the others' reads */
#define READ(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)
#define WRITE(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELEASE)

/* A spin takes 10 to 40 ns. Helpers outlast the Python between two calls, and little more. That
   is slower after a long call, which leaves the caches cold, so each stage earns some more spins. */
enum { SPINS_BEFORE_YIELDING = 512, FEWEST_SPINS = 24576, SPINS_EARNED = 512, MOST_SPINS = 131072 };

/* A thread's tasks, from the lowest bits up: the next, their end, and how many threads may take
   them. As one word, they keep a late helper from a stage that has no scratch for it. Each thread
   gets the same share of every image, which it then tends to find in its own cache. */
typedef struct {
    SHARED_LINE uint64_t tasks;
} queue;

enum { TASK_BITS = 24, TASK_MASK = (1 << TASK_BITS) - 1 };

struct team {
    void (*yield)(void);
    SHARED_LINE uint32_t threads, stages; /* `threads` is the leader's count, or 0 without one */
    const stage *current;                 /* valid for whoever holds one of its tasks */
    uint64_t float_mode;                  /* the leader's, and valid likewise */
    SHARED_LINE uint32_t unfinished;
    queue queues[];
};

/* How this thread rounds, and whether it flushes subnormal numbers to zero. */
static uint64_t float_mode(void) {
    uint64_t mode = 0;
#if defined(__x86_64__)
    enum { EXCEPTION_FLAGS = 0x3f };
    mode = __builtin_ia32_stmxcsr() & ~(unsigned)EXCEPTION_FLAGS;
#elif defined(__aarch64__)
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
#endif
    return mode;
}

static void use_float_mode(uint64_t mode) {
    if (mode == float_mode()) return;
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr((unsigned)mode);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
#endif
}

i64 team_bytes(i64 threads) { return (i64)sizeof(team) + threads * (i64)sizeof(queue); }

void form_team(team *t, void (*yield)(void)) { t->yield = yield; }

bool take_lead(team *t, i64 threads) {
    uint32_t nobody = 0;
    if (!__atomic_compare_exchange_n(&t->threads, &nobody, (uint32_t)threads, false,
                                     __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) {
        return false;
    }
    t->float_mode = float_mode();
    return true;
}

void give_up_lead(team *t) { WRITE(t->threads, 0); }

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
static i64 claim(queue *q, i64 thread, bool own) {
    uint64_t seen = READ(q->tasks);
    for (;;) {
        i64 next = seen & TASK_MASK, end = seen >> TASK_BITS & TASK_MASK;
        if (next >= end || thread >= (i64)(seen >> 2 * TASK_BITS)) return -1;
        uint64_t rest = own ? seen + 1 : seen - (1 << TASK_BITS);
        if (__atomic_compare_exchange_n(&q->tasks, &seen, rest, true, __ATOMIC_ACQ_REL,
                                        __ATOMIC_ACQUIRE)) {
            return own ? next : end - 1;
        }
    }
}

static void work(team *t, i64 thread, i64 threads) {
    uint32_t done = 0;
    for (i64 i = 0; i < threads; i++) {
        queue *q = &t->queues[(thread + i) % threads];
        for (i64 index; (index = claim(q, thread, i == 0)) >= 0; done++) {
            if (thread && !done) use_float_mode(t->float_mode);
            run_task(t->current, index, thread);
        }
    }
    if (done) __atomic_fetch_sub(&t->unfinished, done, __ATOMIC_RELEASE);
}

void run_stage(team *t, const stage *s) {
    if (!t || s->count == 1) {
        for (i64 index = 0; index < s->count; index++) run_task(s, index, 0);
        return;
    }
    const i64 threads = READ(t->threads);
    t->current = s;
    WRITE(t->unfinished, (uint32_t)s->count);
    for (i64 thread = 0; thread < threads; thread++) {
        i64 first = divide_up(s->count * thread, threads);
        i64 end = divide_up(s->count * (thread + 1), threads);
        WRITE(t->queues[thread].tasks,
              (uint64_t)((threads << TASK_BITS | end) << TASK_BITS | first));
    }
    __atomic_fetch_add(&t->stages, 1, __ATOMIC_RELEASE);
    work(t, 0, threads);
    /* This waits for tasks and not for threads, so a helper that is asleep holds nobody up. */
    for (uint32_t spins = 1; READ(t->unfinished); spins++) spin(t, spins);
}

void assist(team *t, i64 index) {
    const uint64_t own_mode = float_mode();
    uint32_t seen = READ(t->stages) - 1;
    for (i64 spins = 1, left = FEWEST_SPINS; left > 0; spins++) {
        const uint32_t stages = READ(t->stages), threads = READ(t->threads);
        left = index < threads ? most(left, FEWEST_SPINS) : left - 1;
        if (index >= threads || stages == seen) {
            spin(t, (uint32_t)spins);
        } else {
            work(t, index, threads);
            seen = stages, spins = 0, left = least(left + SPINS_EARNED, MOST_SPINS);
        }
    }
    use_float_mode(own_mode);
}
