"""The syntax of a Darknet .cfg file: sections of options, each of which knows its line."""

from __future__ import annotations

import codecs
import math
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from planer_core import ModelError, UnsupportedError

_T = TypeVar("_T")
# Darknet drops every blank in a line. Editors add the invisible characters.
_IGNORED = re.compile(r"[#;].*|[\s\ufeff\u200b\x00\x1a]")


class Option(NamedTuple):
    key: str
    text: str
    line: int

    def __str__(self) -> str:
        return f"line {self.line}: {self.key}={self.text}"


@dataclass
class Section:
    """Reading an option marks it as handled, so that the rest can be refused."""

    kind: str
    line: int
    options: list[Option] = field(default_factory=list)
    _handled: set[str] = field(default_factory=set)

    def find(self, key: str) -> Option | None:
        self._handled.add(key)
        found = [option for option in self.options if option.key == key]
        for repeat in found[1:]:
            if repeat.text != found[0].text:  # Darknet takes the first, and OpenCV the last
                raise ModelError(f"{repeat} contradicts line {found[0].line}: remove one")
        return found[0] if found else None

    def place(self, key: str) -> str:
        """How a message about this option begins."""
        return str(self.find(key) or f"line {self.line}: [{self.kind}]")

    def text(self, key: str, default: str | None = None) -> str:
        if option := self.find(key):
            return option.text
        if default is None:
            raise ModelError(f"line {self.line}: [{self.kind}] lacks the option {key!r}")
        return default

    def integer(self, key: str, default: int | None = None, least: int = 1) -> int:
        given = None if default is None else str(default)
        value = self._parsed(key, given, int, "a whole number")
        if value < least:
            raise ModelError(f"{self.place(key)}: {key} must be at least {least}")
        return value

    def flag(self, key: str) -> bool:
        return bool(self.integer(key, 0, least=0))

    def number(self, key: str, default: float) -> float:
        return self._parsed(key, str(default), _finite, "a number with a decimal point")

    def integers(self, key: str) -> list[int]:
        def parse(text: str) -> list[int]:
            return [int(item) for item in text.split(",")]

        return self._parsed(key, None, parse, "whole numbers between commas")

    def numbers(self, key: str) -> list[float]:
        def parse(text: str) -> list[float]:
            return [_finite(item) for item in text.rstrip(",").split(",")]

        return self._parsed(key, None, parse, "numbers between commas")

    def _parsed(self, key: str, default: str | None, parse: Callable[[str], _T], what: str) -> _T:
        text = self.text(key, default)
        try:
            if "_" in text or not text.isascii():  # Python would read what Darknet does not
                raise ValueError(text)
            return parse(text)
        except ValueError:
            raise ModelError(f"{self.place(key)}: expected {what}") from None

    def refuse_the_rest(self, harmless: Collection[str], neutral: Collection[str]) -> None:
        """Refuse unread options, but for harmless keys and settings that switch a feature off."""
        for option in self.options:
            known = option.key in self._handled or option.key in harmless
            if not known and f"{option.key}={option.text}" not in neutral:
                raise UnsupportedError(f"{option} in [{self.kind}] is unknown or not implemented")


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(text)
    return value


def significant_lines(data: bytes) -> list[tuple[int, str]]:
    """Each line's number and text, without blanks, comments and empty lines."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Only comments hold anything but ASCII, so their encoding does not matter.
    text = data.decode("utf-16" if wide else "utf-8", errors="replace")
    lines = (_IGNORED.sub("", line) for line in re.split(r"\r{0,4}\n|\r", text))
    return [(number, line) for number, line in enumerate(lines, 1) if line]


def parse_sections(lines: list[tuple[int, str]]) -> list[Section]:
    sections: list[Section] = []
    for number, line in lines:
        key, equals, text = line.partition("=")
        if header := re.fullmatch(r"\[([^][]+)\]", line):
            sections.append(Section(header[1], number))
        elif key and equals and sections and "[" not in line:
            sections[-1].options.append(Option(key, text, number))
        else:
            expected = "[section] or option=value" if sections else "[net]"
            raise ModelError(f"line {number}: expected {expected}, and found {line[:60]!r}")
    return sections
