"""For `make test-browser`: uses the built page in Chromium, and prints its times."""

import functools
import io
import os
import re
import shutil
import statistics
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import planer

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "examples" / "nuclei.png"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
DROP = """async () => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([await (await fetch("nuclei.png")).blob()], "dropped.png"));
    document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
}"""
YELLOW = """() => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const coloured = (_, n) => +(data[4 * n] != data[4 * n + 2]);
    return Array.from({ length: data.length / 4 }, coloured).join("");
}"""


@pytest.fixture(scope="module")
def address():
    handler = functools.partial(SimpleHTTPRequestHandler, directory=ROOT / "build" / "browser")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET, chromium_sandbox=os.geteuid() != 0
        )


@pytest.fixture(scope="module")
def page(browser, address):
    page = browser.new_page()
    page.goto(address)
    assert outcome(page)[0] == "ready"
    return page


def outcome(page):
    page.wait_for_selector("body:not([data-state=busy])", timeout=300_000)
    return page.get_attribute("body", "data-state"), page.inner_text("#status")


def choose(page, name, content):
    page.set_input_files("#chooser", {"name": name, "mimeType": "image/png", "buffer": content})
    return outcome(page)


def blank(width, height):
    Image.new("L", (width, height)).save(file := io.BytesIO(), "png")
    return file.getvalue()


@pytest.mark.parametrize("compiled", [True, False])
def test_the_outlines_are_those_found_on_this_machine(page, compiled, capsys):
    inside = planer.predict(planer.read_net(ROOT / "examples" / "cells"), SAMPLE)[0, 0] > 0.5
    page.set_checked("#compiled", compiled)
    outcome(page)
    times = []
    for _ in range(5):
        page.evaluate(DROP)
        state, text = outcome(page)
        assert state == "done" and f"cover {inside.mean():.1%} of dropped.png" in text
        times.append(float(re.search(r"took ([\d.]+) s", text)[1]))
    drawn = np.array(list(page.evaluate(YELLOW)), int).reshape(inside.shape) > 0
    beside = ~inside[:, 1:] & inside[:, :-1]
    assert drawn[:, 1:][beside].mean() > 0.999 and drawn[inside].mean() < 0.001
    with capsys.disabled():
        print(f"\n{'Compiled' if compiled else 'NumPy'}: {statistics.median(times):.2f} s")


def test_a_large_picture_shows_its_progress(page):
    page.set_checked("#compiled", True)
    outcome(page)
    watch = "shares = []; new MutationObserver(() => shares.push(bar.value))"
    page.evaluate(f"{watch}.observe(bar, {{ attributes: true }})")
    assert choose(page, "large.png", blank(1100, 600))[0] == "done"
    assert any(0 < share < 1 for share in page.evaluate("shares"))


def test_unusable_files_are_named_and_the_page_goes_on(page):
    state, text = choose(page, "<b>stack</b>.tif", b"II*\0")
    assert state == "failed" and "cannot open <b>stack</b>.tif" in text
    assert "16 million pixels" in choose(page, "huge.png", blank(5000, 4000))[1]
    assert choose(page, "dot.png", blank(1, 1))[0] == "done"


def test_a_missing_file_is_reported(browser, address):
    page = browser.new_context().new_page()
    page.context.route("**/python.zip", lambda route: route.fulfill(status=404))
    page.goto(address)
    state, text = outcome(page)
    assert state == "broken" and "python.zip" in text
