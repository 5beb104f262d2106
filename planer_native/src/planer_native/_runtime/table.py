"""The table of operations that the C code runs. Each `Kind` has its record in `csrc/operations`."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Sequence
from enum import IntEnum

from planer_native._runtime.library import library
from planer_native._runtime.memory import ALIGNMENT, Arena
from planer_native._runtime.team import team_of

Kind = IntEnum(
    "Kind",
    "COPY PACK ELEMENTWISE PRODUCT DEPTHWISE WINOGRAD_WEIGHTS WINOGRAD_INPUTS WINOGRAD ATTENTION "
    "ROWWISE REDUCTION MOMENTS GROUP_STATISTICS POOLING RESAMPLING",
    start=0,
)
Function = IntEnum(
    "Function",
    "ADD SUBTRACT SUBTRACT_FROM MULTIPLY DIVIDE DIVIDE_INTO MAXIMUM MINIMUM PRELU CLIP AFFINE "
    "LEAKY HARD_SIGMOID HARD_SWISH ABS SQUARE ROUND SIGMOID SILU TANH GELU GELU_TANH MISH ELU "
    "SOFTPLUS ERF EXP LOG SQRT RSQRT SIN COS",
    start=0,
)
RowFunction = IntEnum("RowFunction", "SOFTMAX LOG_SOFTMAX LAYER_NORM RMS_NORM", start=0)

# C returns after about this many cycles of each thread, so that Python can act on Ctrl-C.
_CYCLES_BETWEEN_SIGNALS = 60_000_000
_SCRATCH, _SCRATCH_EACH = 6, 7  # fields of a `call`
_LARGEST_FLOAT = 2.0**128 - 2.0**103  # from here on, float32 rounds to infinity


def number(value: float) -> int:
    """A float as a field of a record."""
    if abs(value) >= _LARGEST_FLOAT:
        value *= float("inf")
    return int.from_bytes(struct.pack("<f", value), "little")


class Table:
    """Operations, and the offsets in floats of the buffers that they keep in an arena.

    Buffer 0 starts at address 0. Those whose numbers are in `external` are given to each run.
    """

    def __init__(
        self,
        fields: list[int],
        offsets: Sequence[int] = (0,),
        arena_size: int = 0,
        external: Sequence[int] = (),
    ) -> None:
        self._fields, self._offsets, self._external = array("q", fields), offsets, external
        self._arena_size = arena_size + -arena_size % ALIGNMENT
        self._arena: Arena | None = None
        self._placed: tuple[int, array[int]] = -1, array("q")

    def _buffers(self, arena_address: int) -> array[int]:
        placed = self._placed
        if placed[0] != arena_address:
            addresses = array("q", [arena_address + 4 * offset for offset in self._offsets])
            addresses[0] = 0
            self._placed = placed = arena_address, addresses
        return placed[1]

    def run(self, threads: int, addresses: Sequence[int] = ()) -> None:
        """Run every operation. An interrupt leaves nothing running."""
        kernels, team = library(), team_of(threads)
        if team:
            team.wake()
        head = 0, 0, *self._fields.buffer_info(), team.address if team else 0, threads, 0, 0
        call = array("q", (*head, _CYCLES_BETWEEN_SIGNALS))
        kernels.measure(call.buffer_info()[0])
        self._arena = arena = Arena.take(self._arena_size + threads * call[_SCRATCH_EACH])
        call[_SCRATCH] = arena.block.address + 4 * self._arena_size
        first_buffer = len(call)
        call += self._buffers(arena.block.address)
        for buffer, address in zip(self._external, addresses, strict=True):
            call[first_buffer + buffer] = address
        while not kernels.run(call.buffer_info()[0]):
            if team:
                team.wake()
        arena.give_back()
