"""Reads what the C shares with Python from its own declarations, and writes Python's side of it.

The record of `NAME_operation` is the struct of that name, or else the one named after its file.
An enumeration is shared if it has a tag.
"""

import re
import zlib
from pathlib import Path

_STRUCT = re.compile(r"typedef struct \{([^{}]*)\} (\w+);")
_ENUM = re.compile(r"enum (\w+ )?\{([^{}]*)\}")
_OPERATION = re.compile(r"^const operation (\w+)_operation =", re.MULTILINE)
_PREAMBLE = '''"""Written by shared_records.py from the C, each time that it is compiled."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

from planer_native._runtime import fields as _fields
'''


def _code_of(path: Path) -> str:
    return re.sub(r"/\*.*?\*/|//[^\n]*|\\\n", "", path.read_text("utf-8"), flags=re.DOTALL)


class Records:
    """`python` is the module, and `flags` give the compiler the operations and the same hash."""

    def __init__(self, sources: Path) -> None:
        files = {
            path: _code_of(path) for path in sorted(sources.glob("*/*.[ch]"), key=Path.as_posix)
        }
        headers = "".join(code for path, code in files.items() if path.suffix == ".h")
        self._written: dict[str, str] = {}
        self._numbers: dict[str, int] = {}
        self._read_enumerations("".join(files.values()))
        operations: list[str] = []
        for path, code in files.items():
            self._structs = {name: body for body, name in _STRUCT.findall(headers + code)}
            for name in _OPERATION.findall(code):
                self._write(name, name if name in self._structs else path.stem, len(operations))
                operations.append(name)
            if "call" in self._structs:
                names = re.findall(r"(\w+)(?:\[\])?[,;]", self._structs["call"])
                self._write_enumeration("call", [name.upper() for name in names])
        body = "\n\n".join(self._written.values())
        layout = zlib.crc32(body.encode()) >> 1
        self.python = f"{_PREAMBLE}\nLAYOUT = {layout}\n\n\n{body}"
        each = "".join(f"DO({name})" for name in operations)
        self.flags = [f"-DLAYOUT={layout}", f"-DEACH_OPERATION(DO)={each}"]

    def _read_enumerations(self, code: str) -> None:
        lists = dict(re.findall(r"#define (EACH_\w+)\(DO\)(.*)", code))
        for tag, body in _ENUM.findall(code):
            listed = lists.get(body.strip().partition("(")[0])
            names = re.findall(r"DO\((\w+)", listed) if listed else re.findall(r"\w+", body)
            if "=" not in body:
                self._numbers |= {name: number for number, name in enumerate(names)}
            elif tag:
                raise ValueError(f"enum {tag}is shared with Python, so it must count from 0")
            if tag:
                self._write_enumeration(tag.strip(), names)

    def _write_enumeration(self, tag: str, names: list[str]) -> None:
        title = tag.title().replace("_", "")
        members = "".join(f"    {name} = {number}\n" for number, name in enumerate(names))
        self._add(title, f"class {title}(IntEnum):\n{members}")

    def _add(self, name: str, code: str) -> None:
        if self._written.setdefault(name, code) != code:
            raise ValueError(f"two things that are shared with Python have the name {name}")

    def _write(self, name: str, struct: str, kind: int | None = None) -> tuple[int, int]:
        """Write the function that makes a record. Returns its fields, and those of each item.

        A last field `NAME_count` counts the structs `NAME` that follow, which are its items.
        """
        parameters, checks, values, length, item = [], [], [], 0, 0
        for declaration in self._structs[struct].split(";")[:-1]:
            base, declarators = declaration.split(maxsplit=1)
            for declarator in map(str.strip, declarators.split(",")):
                found = re.fullmatch(r"(\w+)(?:\[(\w+)\])?", declarator)
                if item or not found or base not in ("i64", "number", *self._structs):
                    raise ValueError(f"{struct} cannot share `{base} {declarator}` with Python")
                field, bound = found.groups()
                count = self._numbers.get(bound) or int(bound or 1)
                each, item = self._write(base, base) if base in self._structs else (1, 0)
                length += each * count
                counted = field.removesuffix("_count")
                if field != counted and counted in self._structs:
                    field, (item, _) = f"{counted}s", self._write(counted, counted)
                    parameters.append(f"{field}: Sequence[Any]")
                    checks.append((field, f"len({field}) % {item}"))
                    values.append(f"len({field}) // {item}, *{field}")
                elif bound or base in self._structs:
                    more = f" + {item} * {field}[{each - 1}]" if item else ""
                    parameters.append(f"{field}: Sequence[Any]")
                    checks.append((field, f"len({field}) != {each * count}{more}"))
                    values.append(
                        f"*map(_fields.number, {field})" if base == "number" else f"*{field}"
                    )
                else:
                    parameters.append(f"{field}: {'int' if base == 'i64' else 'float'}")
                    values.append(field if base == "i64" else f"_fields.number({field})")
        made = f"[{', '.join(values)}]"
        lines = [f"def {name}(*, {', '.join(parameters)}) -> list[Any]:"]
        for field, is_wrong in checks:
            lines.append(f"    if {is_wrong}:\n        raise _fields.misfit({name!r}, {field!r})")
        lines.append(f"    return {made if kind is None else f'_fields.headed({kind}, {made})'}\n")
        self._add(name, "\n".join(lines))
        return length, item
