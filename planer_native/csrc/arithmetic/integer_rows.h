/* Integer weights that are read as the model stores them, a row for each output. */
#pragma once

#include "arithmetic/integer_multiply.h"

enum { FEW_INTEGER_ROWS = 8 }; /* of x, beyond which it pays to pack each panel */

/* As `multiply_integers`, but the weights are rows of bytes, without gaps, of LANES words or more.
   Unless x has few rows, they are packed into `panel`, which has room for PANEL times the words. */
void multiply_integer_rows(const integer_multiplication *m, uint32_t *panel);
