"""Lets a sanitizer see where the compiled kernels read and write."""

from unittest import mock

import numpy as np

from planer_native._lowering.builder import Builder
from planer_native._runtime import memory, team


def keep_buffers_apart():
    """Make each buffer an allocation of its exact size, so that a sanitizer sees past its end."""

    def exact(block, count, dtype=np.float32):
        block.values = np.full(count * np.dtype(dtype).itemsize, 255, np.uint8).view(dtype)
        block.address = memory.address_of(block.values)

    def table(builder, external):
        inner = [n for n in range(1, len(builder.sizes)) if n not in external]
        symbolic = make_table(builder, [*external, *inner])

        def bound(binding):
            whole = symbolic.bound(binding)

            def run(threads, addresses=()):
                blocks = [np.full(binding(builder.sizes[n]), 255, np.uint8) for n in inner]
                memory.Arena._idle.clear()
                whole.run(threads, [*addresses, *map(memory.address_of, blocks)])

            return mock.Mock(run=run, nbytes=whole.nbytes)

        return mock.Mock(bound=bound, sizes=symbolic.sizes)

    team.team_of(3)  # whose state must be aligned
    make_table, Builder.table, memory.Block.__init__ = Builder.table, table, exact
