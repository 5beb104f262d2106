#include "arithmetic/matrix.h"

/* Four rows of `from` become four columns of `to`. Every instruction set does this size well. */
INLINE void transpose_quads(float *to, i64 to_stride, const float *from, i64 from_stride) {
    quad in[4];
    UNROLLED for (int i = 0; i < 4; i++) in[i] = *(const quad *)(from + i * from_stride);
    UNROLLED for (int i = 0; i < 4; i++) {
        *(quad *)(to + i * to_stride) = (quad){in[0][i], in[1][i], in[2][i], in[3][i]};
    }
}

static void copy_singly(matrix to, matrix from, i64 first_row, i64 rows, i64 first_column,
                        i64 columns) {
    for (i64 c = first_column; c < columns; c++) {
        float *target = to.values + c * to.column_stride;
        const float *source = from.values + c * from.column_stride;
        for (i64 r = first_row; r < rows; r++)
            target[r * to.row_stride] = source[r * from.row_stride];
    }
}

/* `to` has its rows in one piece, and `from` its columns. */
static void transpose(matrix to, matrix from, i64 rows, i64 columns) {
    i64 whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
    for (i64 first = 0; first < whole_columns; first += LINE_FLOATS) {
        i64 end = least(first + LINE_FLOATS, whole_columns);
        for (i64 r = 0; r < whole_rows; r += 4) {
            for (i64 c = first; c < end; c += 4) {
                transpose_quads(to.values + r * to.row_stride + c, to.row_stride,
                                from.values + c * from.column_stride + r, from.column_stride);
            }
        }
    }
    copy_singly(to, from, 0, whole_rows, whole_columns, columns);
    copy_singly(transposed(to), transposed(from), 0, columns, whole_rows, rows);
}

static void copy_rows(matrix to, matrix from, i64 rows, i64 columns) {
    for (i64 r = 0; r < rows; r++) {
        float *target = to.values + r * to.row_stride;
        const float *source = from.values + r * from.row_stride;
        for (i64 c = 0; c < columns; c += LANES) {
            vec x = from.column_stride ? load_some(source + c, columns - c) : splat(*source);
            store_some(target + c, x, columns - c);
        }
    }
}

void copy_matrix(matrix to, matrix from, i64 rows, i64 columns) {
    bool in_pieces = to.column_stride == 1 && columns >= 4;
    if (in_pieces && (from.column_stride == 0 || from.column_stride == 1)) {
        copy_rows(to, from, rows, columns);
    } else if (in_pieces && from.row_stride == 1) {
        transpose(to, from, rows, columns);
    } else if (rows >= columns) {
        copy_singly(to, from, 0, rows, 0, columns);
    } else {
        copy_singly(transposed(to), transposed(from), 0, columns, 0, rows);
    }
}

void pack_matrix(float *packed, matrix from, i64 rows, i64 columns) {
    for (i64 first = 0; first < columns; first += PANEL) {
        i64 count = least(columns - first, PANEL), width = panel_width(count);
        matrix panel = {packed + first * rows, width, 1}, source = from;
        source.values += first * from.column_stride;
        if (count < width) {
            for (i64 r = 1; r <= rows; r++) store(panel.values + r * width - LANES, splat(0));
        }
        copy_matrix(panel, source, rows, count);
    }
}
