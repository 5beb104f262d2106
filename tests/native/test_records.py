"""What Python and C share is made from the C, and a record that does not fit is refused."""

import inspect
import runpy

import pytest

from planer_core import PluginError
from planer_layers_basic.geometry import Axis
from planer_native._lowering.builder import NO_VIEW, Builder
from planer_native._runtime import library, records
from support.environments import ROOT

COPY = {"sizes": (1,) * 5, "itemsize": 4, "x": NO_VIEW, "y": NO_VIEW}
SOURCE = "typedef struct {{ {} }} fill;\nconst operation fill_operation = {{split, run}};"


def generated(folder, fields):
    (folder / "operations").mkdir(exist_ok=True)
    (folder / "operations" / "fill.c").write_text(SOURCE.format(fields))
    generator = runpy.run_path(str(ROOT / "planer_native" / "shared_records.py"))["Records"]
    exec(generator(folder).python, module := {})
    return module


def test_the_order_of_fields_and_the_hash_follow_the_c(tmp_path):
    one = generated(tmp_path, "i64 count, sides[2]; /* a; comment */ number value;")
    other = generated(tmp_path, "number value; i64 count, sides[2];")
    fields = {"sides": (5, 6), "value": 1, "count": 7}
    assert one["fill"](**fields) == [0, 4, 7, 5, 6, 0x3F800000]
    assert other["fill"](**fields) == [0, 4, 0x3F800000, 7, 5, 6]
    assert one["LAYOUT"] != other["LAYOUT"]


@pytest.mark.parametrize("field", ["int count;", "float value;", "i64 *counts;", "i64 grid[2][2];"])
def test_the_build_refuses_a_field_that_python_cannot_write(field, tmp_path):
    with pytest.raises(ValueError, match="fill cannot share"):
        generated(tmp_path, field)


@pytest.mark.parametrize(
    "fields",
    [
        COPY | {"sizes": (1,) * 4},
        COPY | {"x": (0, 0)},
        COPY | {"z": NO_VIEW},
        COPY | {"itemsize": 4.5},
        COPY | {"itemsize": (4, 4)},
        {name: value for name, value in COPY.items() if name != "y"},
    ],
)
def test_a_wrong_record_never_reaches_c(fields):
    builder = Builder(winograd=False)
    builder.emit(records.copy(**COPY))
    builder.table([])
    with pytest.raises(TypeError):
        builder.emit(records.copy(**fields))
        builder.table([])


def test_a_result_holds_the_steps_that_it_counts():
    step = records.step(function=records.Function.ABS, a=0, b=0, operand=NO_VIEW)
    out = records.result(sizes=(1,) * 5, y=NO_VIEW, steps=step * 2)
    assert records.elementwise(x=NO_VIEW, out=out)[-len(out) :] == out
    with pytest.raises(TypeError, match="out has the wrong number"):
        records.elementwise(x=NO_VIEW, out=out[: -len(step)])


def test_an_axis_is_a_window():
    names = list(inspect.signature(records.window).parameters)
    assert names == [{"out": "outputs"}.get(name, name) for name in Axis._fields]


def test_a_library_from_other_sources_is_refused(monkeypatch):
    path = library.usable_builds()[0]
    monkeypatch.setattr(library, "LAYOUT", records.LAYOUT ^ 1)
    with pytest.raises(PluginError, match="built from other sources"):
        library.Library(path)
