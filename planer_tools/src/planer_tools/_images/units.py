"""One unit of length or time, as each kind of file spells it."""

import unicodedata
from typing import NamedTuple


class Spellings(NamedTuple):
    ngff: str
    ome: str
    imagej: tuple[str, ...]  # the first is the one that is written
    metres: float | None = None


_MU = "\N{MICRO SIGN}"
_UNITS = [
    Spellings("angstrom", "\N{LATIN CAPITAL LETTER A WITH RING ABOVE}", ("A",), 1e-10),
    Spellings("picometer", "pm", ("pm",), 1e-12),
    Spellings("nanometer", "nm", ("nm",), 1e-9),
    Spellings("micrometer", f"{_MU}m", ("um", "micron"), 1e-6),
    Spellings("millimeter", "mm", ("mm",), 0.001),
    Spellings("centimeter", "cm", ("cm",), 0.01),
    Spellings("meter", "m", ("m",), 1),
    Spellings("kilometer", "km", ("km",), 1000),
    Spellings("inch", "in", ("inch",), 0.0254),
    Spellings("nanosecond", "ns", ("ns",)),
    Spellings("microsecond", f"{_MU}s", ("us", "usec")),
    Spellings("millisecond", "ms", ("ms", "msec")),
    Spellings("second", "s", ("sec", "s")),
    Spellings("minute", "min", ("min",)),
    Spellings("hour", "h", ("hr", "h")),
    Spellings("day", "d", ("day",)),
]


def _find(unit: str) -> Spellings | None:
    unit = unicodedata.normalize("NFC", unit.strip()).replace("\N{GREEK SMALL LETTER MU}", _MU)
    if len(unit) > 2:  # a word, such as Micrometres. In a symbol, case matters
        unit = unit.lower().replace("metre", "meter").replace("inches", "inch").removesuffix("s")
    return next((each for each in _UNITS if unit in (each.ngff, each.ome, *each.imagej)), None)


def ratio(unit: str, other: str) -> float | None:
    """How many of the other unit of length this one is."""
    ours, its = (found and found.metres for found in map(_find, (unit, other)))
    return ours / its if ours and its else None


def is_for_screens(step: float, unit: str) -> bool:
    """Whether it is 72 or 96 dots an inch, which programs write where they know no size."""
    inches = step * (ratio(unit, "inch") or 0)
    return any(abs(inches * dots - 1) < 1e-3 for dots in (72, 96))


def for_ngff(unit: str) -> str:
    return found.ngff if (found := _find(unit)) else unit


def for_ome(unit: str) -> str | None:
    """None for a unit that OME's schema does not list."""
    return found.ome if (found := _find(unit)) else None


def for_imagej(unit: str) -> str:
    if (found := _find(unit)) and unit not in found.imagej:
        return found.imagej[0]
    return "".join(c if " " <= c <= "~" else f"\\u{ord(c):04X}" for c in unit)
