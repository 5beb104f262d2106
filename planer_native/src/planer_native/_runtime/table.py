"""The table of operations that the C code runs. `records` makes each of them."""

from __future__ import annotations

from array import array
from collections.abc import Sequence

from planer_core import Array
from planer_native._runtime.library import library
from planer_native._runtime.memory import Arena, address_of
from planer_native._runtime.records import Call
from planer_native._runtime.team import MOST_THREADS, team_of

# C returns after about this many cycles of each thread, so that Python can act on Ctrl-C.
_CYCLES_AT_ONCE = 40_000_000


class Table:
    """Operations, and the offsets in bytes of the buffers that they keep in an arena.

    Buffer 0 starts at address 0. Those whose numbers are in `external` are given to each run.
    `kept` owns the memory that the fields point to.
    """

    def __init__(
        self, fields: Array, offsets: Array, arena_size: int, external: Sequence[int], kept: object
    ) -> None:
        self._fields, self._offsets, self.nbytes = fields, offsets, fields.nbytes
        self._external = [Call.BUFFERS + buffer for buffer in external]
        self._arena_size, self._kept = arena_size, kept
        self._arena: Arena | None = None
        self._scratch: dict[int, int] = {}  # for each thread, by their number
        self._last_call: tuple[object, array[int]] = None, array("q")

    def _new_call(self, threads: int) -> array[int]:
        call = array("q", [0] * len(Call))
        call[Call.TABLE], call[Call.TABLE_LENGTH] = address_of(self._fields), len(self._fields)
        call[Call.THREADS], call[Call.CYCLES] = threads, _CYCLES_AT_ONCE
        return call

    def _call(self, team: int, threads: int, arena: int) -> array[int]:
        """A `call` of library.c that has not begun. The scratch follows the arena's buffers."""
        key, call = self._last_call
        if key != (team, threads, arena):
            call = self._new_call(threads)
            call[Call.TEAM], call[Call.SCRATCH] = team, arena + self._arena_size
            call[Call.SCRATCH_EACH] = self._scratch[threads]
            call.frombytes((self._offsets[1:] + arena).tobytes())
            self._last_call = (team, threads, arena), call
        return call[:]

    def run(self, threads: int, addresses: Sequence[int] = ()) -> None:
        """Run every operation. An interrupt leaves nothing running."""
        threads = min(threads, MOST_THREADS)
        kernels, team = library(), team_of(threads)
        if threads not in self._scratch:
            measured = self._new_call(threads)
            kernels.measure(measured.buffer_info()[0])
            self._scratch[threads] = measured[Call.SCRATCH_EACH]
        self._arena = arena = Arena.take(self._arena_size // 4 + threads * self._scratch[threads])
        call = self._call(team.address if team else 0, threads, arena.block.address)
        for field, address in zip(self._external, addresses, strict=True):
            call[field] = address
        has_ended = False
        while not has_ended:
            if team:
                team.wake(threads - 1)
            has_ended = kernels.run(call.buffer_info()[0])
        arena.give_back()
