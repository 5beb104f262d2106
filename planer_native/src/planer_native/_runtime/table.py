"""The table of operations that the C code runs. Each `Kind` has its record in `csrc/operations`."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Sequence
from enum import IntEnum

from planer_core import Array
from planer_native._runtime.library import library
from planer_native._runtime.memory import Arena, address_of
from planer_native._runtime.team import MOST_THREADS, team_of

Kind = IntEnum(
    "Kind",
    "COPY PACK ELEMENTWISE PRODUCT DEPTHWISE WINOGRAD_WEIGHTS WINOGRAD_INPUTS WINOGRAD ATTENTION "
    "ROWWISE REDUCTION MOMENTS GROUP_STATISTICS POOLING RESAMPLING RECURRENCE",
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
_CYCLES_AT_ONCE = 40_000_000
_SCRATCH_EACH, _BUFFERS = 7, 9  # fields of a `call`
_LARGEST_FLOAT = 2.0**128 - 2.0**103  # from here on, float32 rounds to infinity


def number(value: float) -> int:
    """A float as a field of a record."""
    if abs(value) >= _LARGEST_FLOAT:
        value *= float("inf")
    return int.from_bytes(struct.pack("<f", value), "little")


class Table:
    """Operations, and the offsets in bytes of the buffers that they keep in an arena.

    Buffer 0 starts at address 0. Those whose numbers are in `external` are given to each run.
    `kept` owns the memory that the fields point to.
    """

    def __init__(
        self, fields: Array, offsets: Array, arena_size: int, external: Sequence[int], kept: object
    ) -> None:
        self._fields, self._offsets, self._external = fields, offsets, external
        self._where, self._arena_size, self._kept = (
            (address_of(fields), len(fields)),
            arena_size,
            kept,
        )
        self._arena: Arena | None = None
        self._scratch: dict[int, int] = {}  # for each thread, by their number
        self._last_call: tuple[object, array[int]] = None, array("q")

    def _call(self, team: int, threads: int, arena: int) -> array[int]:
        """A `call` of library.c that has not begun. The scratch follows the arena's buffers."""
        key, call = self._last_call
        if key != (team, threads, arena):
            scratch = arena + self._arena_size, self._scratch[threads]
            call = array("q", [0, 0, *self._where, team, threads, *scratch, _CYCLES_AT_ONCE, 0])
            call.frombytes((self._offsets[1:] + arena).tobytes())
            self._last_call = (team, threads, arena), call
        return call[:]

    def run(self, threads: int, addresses: Sequence[int] = ()) -> None:
        """Run every operation. An interrupt leaves nothing running."""
        threads = min(threads, MOST_THREADS)
        kernels, team = library(), team_of(threads)
        if threads not in self._scratch:
            measured = array("q", [0, 0, *self._where, 0, threads, 0, 0, 0])
            kernels.measure(measured.buffer_info()[0])
            self._scratch[threads] = measured[_SCRATCH_EACH]
        self._arena = arena = Arena.take(self._arena_size // 4 + threads * self._scratch[threads])
        call = self._call(team.address if team else 0, threads, arena.block.address)
        for buffer, address in zip(self._external, addresses, strict=True):
            call[_BUFFERS + buffer] = address
        has_ended = False
        while not has_ended:
            if team:
                team.wake(threads - 1)
            has_ended = kernels.run(call.buffer_info()[0])
        arena.give_back()
