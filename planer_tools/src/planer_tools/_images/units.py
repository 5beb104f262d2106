"""One unit of length or time, as each kind of file spells it."""

import unicodedata
from typing import NamedTuple


class Spellings(NamedTuple):
    ngff: str
    ome: str
    imagej: tuple[str, ...]  # the first is the one that is written


_MU = "\N{MICRO SIGN}"
_UNITS = [
    Spellings("angstrom", "\N{LATIN CAPITAL LETTER A WITH RING ABOVE}", ("A",)),
    Spellings("picometer", "pm", ("pm",)),
    Spellings("nanometer", "nm", ("nm",)),
    Spellings("micrometer", f"{_MU}m", ("um", "micron")),
    Spellings("millimeter", "mm", ("mm",)),
    Spellings("centimeter", "cm", ("cm",)),
    Spellings("meter", "m", ("m",)),
    Spellings("kilometer", "km", ("km",)),
    Spellings("inch", "in", ("inch",)),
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


def for_ngff(unit: str) -> str:
    return found.ngff if (found := _find(unit)) else unit


def for_ome(unit: str) -> str | None:
    """None for a unit that OME's schema does not list."""
    return found.ome if (found := _find(unit)) else None


def for_imagej(unit: str) -> str:
    if (found := _find(unit)) and unit not in found.imagej:
        return found.imagej[0]
    return "".join(c if " " <= c <= "~" else f"\\u{ord(c):04X}" for c in unit)
