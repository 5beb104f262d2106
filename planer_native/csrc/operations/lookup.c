/* Copies rows of floats from or to the places that an array of indices gives. */
#include "runtime/operation.h"

typedef struct {
    i64 sizes[AXES];
    view x, y, indices;
    i64 index_bytes;
    i64 widens;         /* whether x is bfloat16, in rows without gaps */
    i64 count;          /* of the places. A negative index counts from their end. */
    i64 x_step, y_step; /* from one place to the next, of which one is 0 */
    place fault;        /* a byte that is set if an index is out of range */
} lookup;

static partition split(const void *record, i64 threads) {
    const lookup *l = record;
    i64 rows = pixel_count(l->sizes), cycles = 2 * writing_cycles(rows * (l->sizes[CHANNEL] + 64));
    /* Of several writes to one place, the last must win. */
    return split_evenly(l->y_step ? 1 : rows, 1, cycles, threads);
}

static void run(const void *record, const task *t) {
    const lookup *l = record;
    const i64 all = pixel_count(l->sizes);
    for (range rows = task_rows(t, all, 1); rows.first < rows.end; rows.first++) {
        i64 at[CHANNEL];
        unravel(at, rows.first, l->sizes, CHANNEL);
        const void *given = item_at(t, &l->indices, at, l->index_bytes);
        i64 index = l->index_bytes == 4 ? *(const int32_t *)given : *(const i64 *)given;
        if (index < -l->count || index >= l->count) {
            __atomic_store_n((char *)bytes_at(t, l->fault), 1, __ATOMIC_RELAXED);
            continue;
        }
        if (index < 0) index += l->count;
        if (l->widens) {
            const uint16_t *halves = (const uint16_t *)item_at(t, &l->x, at, 2) + index * l->x_step;
            uint32_t *words = item_at(t, &l->y, at, 4);
            for (i64 c = 0; c < l->sizes[CHANNEL]; c++) words[c] = (uint32_t)halves[c] << 16;
            continue;
        }
        copy_matrix((matrix){pixel(t, &l->y, at) + index * l->y_step, 0, l->y.strides[CHANNEL]},
                    (matrix){pixel(t, &l->x, at) + index * l->x_step, 0, l->x.strides[CHANNEL]}, 1,
                    l->sizes[CHANNEL]);
    }
}

const operation lookup_operation = {split, run};
