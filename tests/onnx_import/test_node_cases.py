"""ONNX's own node tests: the listed ops pass, and no other case gives a wrong value."""

import copy
import dataclasses
import functools
import re
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
import pytest

import planer
from onnx_node_cases import PASSED, REFUSED, WRONG, all_cases, as_array, verdict

MANUAL = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text(encoding="utf-8")
TABLE = MANUAL.split("## Supported ops")[1].split("\n## ")[0]
SUPPORTED = set(re.findall(r"\w+", " ".join(re.findall(r"^\|.*\| (.*) \|$", TABLE, re.M)[1:])))
ALL_OPS = sorted({schema.name for schema in onnx.defs.get_all_schemas_with_history()})
EXCEPTIONS = {
    # ONNX Runtime gives other values than the case expects, so neither can be trusted.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
}


def is_ordinary(case):
    arrays = [as_array(item) for pair in case.data_sets for side in pair for item in side]
    tensors = all(entry.type.HasField("tensor_type") for entry in case.model.graph.input)
    return tensors and all(
        isinstance(array, np.ndarray) and array.dtype.isbuiltin == 1 and array.dtype.kind in "biuf"
        for array in arrays
    )


def is_inference(case):
    return "training" not in case.name


@functools.cache
def cases_by_op():
    """Under each op: its own cases, and those in which ONNX spells it out in other ops."""
    last_op = {case.name: case.model.graph.node[-1].op_type for case in all_cases()}
    grouped = defaultdict(list)
    for case in all_cases():
        grouped[last_op.get(case.name.split("_expanded")[0], last_op[case.name])].append(case)
    assert set(grouped) <= set(ALL_OPS)
    return grouped


def must_pass(op):
    return [
        case
        for case in cases_by_op()[op]
        if op in SUPPORTED and "_expanded" not in case.name and case.name not in EXCEPTIONS
        if is_ordinary(case) and is_inference(case)
    ]


@functools.cache
def verdicts(op):
    return {case.name: verdict(case) for case in cases_by_op()[op]}


def test_the_manual_lists_real_ops():
    assert len(SUPPORTED) > 110
    assert set(ALL_OPS) >= SUPPORTED


@pytest.mark.parametrize("op", ALL_OPS)
def test_passes_or_is_refused(op):
    found = verdicts(op)
    assert {name: why for name, (result, why) in found.items() if result == WRONG} == {}
    assert {c.name: found[c.name] for c in must_pass(op) if found[c.name][0] != PASSED} == {}


def as_exported(case):
    """The case as models are in practice: one input of any size, and constants for the rest."""
    model, (inputs, outputs) = copy.deepcopy(case.model), case.data_sets[0]
    for entry, item in list(zip(model.graph.input, inputs, strict=True))[1:]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(as_array(item), entry.name))
    for entry in model.graph.input[:1]:
        for axis in entry.type.tensor_type.shape.dim:
            axis.dim_param = "free"
    return dataclasses.replace(case, model=model, data_sets=[(inputs[:1], outputs)])


@pytest.mark.parametrize("op", sorted(SUPPORTED))
def test_passes_with_constant_weights_and_after_saving(op, tmp_path):
    def saved(content):
        planer.InferenceSession(content).net.save(tmp_path / "model")
        return planer.InferenceSession(tmp_path / "model")

    # Attention is inlined, and its many cases would only repeat those of its parts.
    found = {case.name: verdict(as_exported(case), saved) for case in must_pass(op)[:40]}
    assert {name: result for name, result in found.items() if result[0] != PASSED} == {}


def test_the_manual_gives_the_counts():
    version, *stated = re.search(
        r"With onnx ([\d.]+\d), ([\d,]+) pass and ([\d,]+) are refused", MANUAL
    ).groups()
    if version != onnx.__version__:
        pytest.skip(f"the counts are for onnx {version}")
    counts = Counter(result for op in ALL_OPS for result, _ in verdicts(op).values())
    assert stated == [f"{counts[PASSED]:,}", f"{counts[REFUSED]:,}"]
