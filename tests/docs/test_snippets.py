"""Every `python` and `sh` block of the README and the docs runs, or says what it needs.

A page's blocks run in order, in one process and a scratch folder that holds a copy of examples/.
`<!-- needs: a GPU -->` before a fence exempts it, and it is then checked without being run.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from planer_tools._cli import _parser
from support import snippets

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("planer_*/README.md")),
]
NOT_CODE = {"text", "json", "toml", "ini", "csv", "yaml", "mermaid"}
CHANGES_THE_ENVIRONMENT = re.compile(r"\bpip (un)?install\b|^\s*make\b", re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def run_page(page, folder):
    shutil.copytree(ROOT / "examples", folder / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.run(
        [sys.executable, snippets.__file__, page],
        cwd=folder,
        env={**os.environ, "PATH": path, "MPLBACKEND": "agg"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )


def commands(snippet):
    for line in snippet.code.replace("\\\n", " ").splitlines():
        for command in re.split(r"&&|\|", line):
            words = shlex.split(command.partition(" > ")[0], comments=True)
            while words and re.match(r"\w+=", words[0]):
                words.pop(0)
            if words:
                yield words


@each_page
def test_snippets_run(page, tmp_path):
    runnable = [snippet for snippet in snippets.find(page) if snippet.runs]
    for snippet in runnable:
        changes = snippet.language == "sh" and CHANGES_THE_ENVIRONMENT.search(snippet.code)
        assert not changes, f"line {snippet.line} installs or builds: mark it with <!-- needs: -->"
    if runnable:
        result = run_page(page, tmp_path)
        assert result.returncode == 0, result.stderr[-4000:]


@each_page
def test_blocks_that_do_not_run_are_sound(page):
    targets = set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
    for snippet in snippets.find(page):
        where = f"{page.name}:{snippet.line}"
        assert snippet.language in {"python", "sh", *NOT_CODE}, f"{where}: use python, sh or text"
        if snippet.needs and snippet.language == "python":
            snippets.compiled(snippet, page)
        for program, *words in (
            commands(snippet) if snippet.needs and snippet.language == "sh" else ()
        ):
            if program == "planer" and "--help" not in words:
                _parser().parse_args(words)
            elif program == "make":
                assert {word for word in words if word[0] != "-" and "=" not in word} <= targets, (
                    where
                )
            elif program.endswith("python") and re.match("(examples|benchmarks|tests)/", words[0]):
                assert (ROOT / words[0]).is_file(), where


def without_blocks(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", without_blocks(target), re.MULTILINE)
    return anchor in {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


@pytest.mark.parametrize("page", [*PAGES, *ROOT.glob("C*.md")], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"`[^`\n]*`", "", without_blocks(page))
    links = re.findall(r'(?:\]\(|src=")(?!\w+:)([^)"]+)', prose)
    assert [link for link in links if not resolves(page, link)] == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", without_blocks(PAGES[0]), re.MULTILINE))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


@pytest.mark.parametrize(
    ("block", "passes"),
    [
        ("```python\nassert x == 1\n```", True),
        ("```python\nassert x == 2\n```", False),
        ("- item\n  ```sh\n  false\n  true\n  ```", False),
        ("<!-- needs: a GPU -->\n```sh\nfalse\n```", True),
        ("<!-- needs: a GPU -->\n```sh\ntrue\n```\n```sh\nfalse | cat\n```", False),
    ],
)
def test_the_runner_notices_failures(block, passes, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```python\nx = 1\n```\n\n{block}\n")
    assert (run_page(page, tmp_path).returncode == 0) is passes
