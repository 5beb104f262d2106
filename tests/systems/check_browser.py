"""For `make test-browser`: uses the built page in Chromium and Firefox, and prints its times."""

import base64
import csv
import functools
import io
import os
import re
import shutil
import statistics
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from playwright.sync_api import sync_playwright

import planer

ROOT = Path(__file__).parents[2]
NET = planer.read_net(ROOT / "examples" / "cells")
SAMPLE = np.asarray(Image.open(ROOT / "examples" / "nuclei.png"))
DEEP, DARK = SAMPLE.astype(np.uint16) * 16, np.zeros_like(SAMPLE)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
DROP = """async () => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([await (await fetch("nuclei.png")).blob()], "dropped.png"));
    document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
}"""
CONTENT = """async (element) => {
    const reader = new FileReader();
    reader.readAsDataURL(await (await fetch(element.href)).blob());
    await new Promise((resolve) => (reader.onload = resolve));
    return reader.result.split(",")[1];
}"""


class Handler(SimpleHTTPRequestHandler):
    """Below /FAULT/NAME/, it serves the page with that fault in that file."""

    def do_GET(self):
        *folders, name = self.path.split("/")[1:]
        self.path = f"/{name}"
        if name not in folders[1:]:
            super().do_GET()
        elif folders[0] == "missing":
            self.send_error(404)
        elif folders[0] == "cut":
            self.send_response(200)
            self.end_headers()
            self.wfile.write(Path(self.directory, name).read_bytes()[:5000])


@pytest.fixture(scope="module")
def address():
    handler = functools.partial(Handler, directory=ROOT / "build" / "browser")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    path = shutil.which(request.param)
    if request.param == "firefox" and not path:
        pytest.skip("Firefox is not installed")
    with sync_playwright() as playwright:
        if request.param == "firefox":  # this channel drives Mozilla's own build
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=path)
        else:
            yield playwright.chromium.launch(
                executable_path=path, args=QUIET, chromium_sandbox=os.geteuid() != 0
            )


@pytest.fixture(scope="module")
def page(browser, address):
    page = browser.new_page()
    page.goto(address)
    assert outcome(page)[0] == "ready"
    return page


@pytest.fixture
def choose(page, tmp_path):
    """Saves pixels or bytes under a name, and gives that file to the page."""

    def give(name, content, waits=True, **options):
        path = tmp_path / name
        if isinstance(content, bytes):
            path.write_bytes(content)
        elif path.suffix == ".tif":
            tifffile.imwrite(path, content, **options)
        elif path.suffix == ".png":
            path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(content), level=1))
        else:
            Image.fromarray(content).save(path, **options)
        page.set_input_files("#chooser", path)
        return outcome(page) if waits else None

    return give


def outcome(page):
    page.wait_for_selector("body:not([data-state=busy])", timeout=300_000)
    return page.get_attribute("body", "data-state"), page.inner_text("#status")


def content(page, selector):
    return base64.b64decode(page.eval_on_selector(selector, CONTENT))


def table(page):
    return list(csv.DictReader(io.StringIO(content(page, "#table").decode())))


def is_yellow(png):
    return (imagecodecs.png_decode(png)[..., :3] == (255, 200, 0)).all(-1)


def summary(source, **options):
    found = planer.predict(NET, source, objects=True, **options)
    return f"{len(found):,} nuclei cover {(found.labels > 0).mean():.1%} of "


@pytest.mark.parametrize("compiled", [False, True])
def test_the_nuclei_are_those_found_on_this_machine(page, compiled, capsys):
    found = planer.predict(NET, SAMPLE, objects=True)
    page.set_checked("#compiled", compiled)
    outcome(page)
    times = []
    for _ in range(5):
        page.evaluate(DROP)
        state, text = outcome(page)
        assert state == "done" and f"{summary(SAMPLE)}dropped.png" in text
        times.append(float(re.search(r"took ([\d.]+) s", text)[1]))
    assert (imagecodecs.png_decode(content(page, "#outlines")) != found.outlines()).mean() < 1e-4
    areas = [float(row["area"]) for row in table(page)]
    assert areas == pytest.approx([row["area"] for row in found], abs=1)
    assert page.get_attribute("#table", "download") == "dropped_nuclei.csv"
    with capsys.disabled():
        print(f"\n{'Compiled' if compiled else 'NumPy'}: {statistics.median(times):.2f} s")


@pytest.mark.parametrize(
    ("name", "pixels", "options"),
    [
        ("deep.png", DEEP, {}),
        ("blue.png", np.dstack([DARK, DARK, SAMPLE]), {}),
        ("deep_colour.png", np.dstack([DEEP] * 3), {}),
        ("offset.tif", DEEP + 2000, {"compression": "lzw"}),
        ("floats.tif", SAMPLE / np.float32(255), {"compression": "zlib", "byteorder": ">"}),
    ],
)
def test_every_form_of_the_sample_gives_the_same(choose, name, pixels, options):
    assert choose(name, pixels, **options)[1].startswith(summary(SAMPLE) + name)


def test_a_jpeg_is_turned_upright(page, choose, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    assert choose("turned.jpg", SAMPLE[:200], exif=exif)[0] == "done"
    assert is_yellow(content(page, "#outlines")).shape == (512, 200)
    expected = planer.predict(NET, tmp_path / "turned.jpg", objects=True)
    assert len(table(page)) == pytest.approx(len(expected), abs=1)


def test_a_stack_keeps_its_units_and_its_channels_can_be_picked(page, choose, tmp_path):
    stack = np.stack([[DARK[:128], SAMPLE[:128]], [DARK[:128], SAMPLE[-128:]]])
    about = {"axes": "TCYX", "unit": "um", "Labels": ["GFP", "DAPI"] * 2}
    state, text = choose("=film.tif", stack, imagej=True, resolution=(2, 2), metadata=about)
    assert state == "failed" and "1 'DAPI'" in text
    page.evaluate("channel.value = 'DAPI'; channel.dispatchEvent(new Event('change'))")
    text, rows = outcome(page)[1], table(page)
    page.evaluate("channel.value = ''")
    assert summary(tmp_path / "=film.tif", channels="DAPI") in text and "2 planes" in text
    assert {(r["file"], r["t"], r["unit"]) for r in rows} == {("'=film.tif", t, "um") for t in "01"}


def test_a_long_strip_is_counted_and_shown(page, choose):
    strip = np.tile(SAMPLE[200:240], (1, 137))[:, :70_000]
    text = choose("strip.png", strip)[1]
    assert summary(strip).partition(" ")[2] in text and " 0.0%" not in text
    assert is_yellow(content(page, "#outlines")).shape == strip.shape
    assert is_yellow(page.locator("#frame").screenshot()).any()


def test_a_large_picture_shows_its_progress_and_its_outlines(page, choose):
    watch = "shares = []; new MutationObserver(() => shares.push(bar.value))"
    page.evaluate(f"{watch}.observe(bar, {{ attributes: true }})")
    assert choose("large.png", np.tile(SAMPLE, (5, 5)))[0] == "done"
    assert any(0 < share < 1 for share in page.evaluate("shares"))
    assert is_yellow(page.locator("#frame").screenshot()).mean() > 0.05


def test_a_run_can_be_cancelled_and_the_focus_stays(page, choose):
    choose("long.png", np.tile(SAMPLE, (7, 7)), waits=False)
    page.wait_for_selector("#bar[value]", timeout=300_000)
    page.click("#cancel")
    assert outcome(page) == ("ready", "The run on long.png was cancelled.")
    assert page.evaluate("document.activeElement.id") == "cancel" and page.is_hidden("#result")
    page.press("#sample", "Enter")
    page.wait_for_selector("#status:has-text('sample.png')")
    assert outcome(page)[1].startswith(summary(SAMPLE))
    assert page.evaluate("document.activeElement.id") == "sample"


def test_unusable_files_are_named_and_the_page_goes_on(page, choose):
    half = imagecodecs.png_encode(SAMPLE)[:9000]
    for name, damaged in {"<b>a.tif": b"II*\0", "half.png": half, "notes.png": b"text"}.items():
        state, text = choose(name, damaged)
        assert state == "failed" and f"cannot use {name}" in text and "damaged" in text
        assert page.is_hidden("#result")
    for name in "huge.png", "huge.tif":
        assert "16 million pixels" in choose(name, np.zeros((4000, 5000), np.uint8))[1]
    assert choose("dot.png", DARK[:1, :1])[1].startswith("0 nuclei")
    assert content(page, "#table").startswith(b"file,label,area")


@pytest.mark.parametrize(
    "fault",
    [
        *(f"{kind}/pyodide.asm.wasm" for kind in ("missing", "cut", "dropped")),
        *(f"missing/{name}" for name in ("python.zip", "python_stdlib.zip", "pyodide.mjs")),
    ],
)
def test_a_failed_download_is_reported(browser, address, fault):
    with browser.new_page() as page:
        page.goto(f"{address}{fault}/")
        state, text = outcome(page)
    assert state == "broken" and text.startswith("Python could not start")
    assert "wasm" in text or "wasm" not in fault
