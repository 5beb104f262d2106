"""The blocks that hold packed weights and arenas."""

import numpy as np
import pytest

memory = pytest.importorskip("planer_native._runtime.memory")


def test_an_address_is_the_one_that_numpy_states():
    x = np.arange(24.0).reshape(2, 3, 4)
    for array in x, x[1, ::-1, 2:], x[1, 1, 1, ...], np.broadcast_to(x[1], (5, 3, 4)), x[:0]:
        assert memory.address_of(array) == array.ctypes.data


def test_a_block_keeps_its_values_while_its_neighbours_come_and_go():
    kept = {}
    for number, count in enumerate(np.random.default_rng(0).integers(1, 1 << 20, 40).tolist()):
        block = memory.Block(count)
        assert block.address == block.values.ctypes.data
        assert block.address % memory.ALIGNMENT == 0
        block.values[...] = number
        if number % 3 == 0:
            kept[number] = block.values[::7]  # which outlives the block
    assert all((values == number).all() for number, values in kept.items())
