"""Finds the fenced blocks of a Markdown page. `python snippets.py PAGE` runs them, here."""

import re
import subprocess
import sys
import textwrap
import types
from pathlib import Path
from typing import NamedTuple

_FENCE = re.compile(
    r"^(?:[ \t]*<!-- needs: *(?P<needs>[^\n]*?) *-->\n\s*?)?"
    r"^[ \t]*(?P<ticks>```+)(?P<language>[^`\n]*)\n(?P<code>.*?)^[ \t]*(?P=ticks)[ \t]*$",
    re.MULTILINE | re.DOTALL,
)


class Snippet(NamedTuple):
    language: str
    code: str
    line: int
    needs: str | None

    @property
    def runs(self):
        return self.language in ("python", "sh") and not self.needs


def find(page):
    text = Path(page).read_text(encoding="utf-8")
    return [
        Snippet(
            match["language"].strip(),
            textwrap.dedent(match["code"]),
            text.count("\n", 0, match.start("code")),
            match["needs"],
        )
        for match in _FENCE.finditer(text)
    ]


def compiled(snippet, page):
    """Padded, so that a traceback gives the page's own line numbers."""
    return compile("\n" * snippet.line + snippet.code, str(page), "exec")


def run(page):
    sys.path[0] = ""  # as at a prompt
    sys.modules["__main__"] = main = types.ModuleType("__main__")
    for snippet in find(page):
        if snippet.runs and snippet.language == "python":
            exec(compiled(snippet, page), vars(main))
        elif (
            snippet.runs
            and subprocess.run(["bash", "-eo", "pipefail", "-c", snippet.code]).returncode
        ):
            sys.exit(f"{page}:{snippet.line}: this block failed:\n{snippet.code}")


if __name__ == "__main__":
    run(sys.argv[1])
