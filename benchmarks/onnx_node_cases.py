"""Runs ONNX's own node tests, and counts those that pass, are refused, or give a wrong value.

python benchmarks/onnx_node_cases.py [-v] [WORD ...]   # only the cases whose names hold a word
python benchmarks/onnx_node_cases.py --record          # list the passing cases for the tests
"""

import argparse
import functools
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from packaging.version import Version

from planer.onnxruntime import InferenceSession
from planer_core import PlanerError

PASSED, REFUSED, WRONG = "passed", "refused", "wrong"
RECORD = Path(__file__).with_suffix(".txt")
# onnx 1.22 expects other values of these cases than onnx 1.24 and ONNX Runtime give.
CORRECTED = {
    "test_maxunpool_export_with_output_shape",
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
}


@functools.cache
def all_cases():
    # ONNX makes the cases as they are imported, from NumPy's global generator.
    state = np.random.get_state()
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    np.random.set_state(state)
    is_old = Version(onnx.__version__) < Version("1.24")
    return [case for case in cases if not (is_old and case.name in CORRECTED)]


def as_array(item):
    if isinstance(item, onnx.TensorProto):
        return onnx.numpy_helper.to_array(item)
    return np.asarray(item) if isinstance(item, (np.generic, int, float)) else item


def compare(ours, expected, case):
    """ONNX's own tolerance for each value. Types and shapes are equal, and integers exact."""
    if expected is None or isinstance(expected, list):
        assert type(ours) is type(expected) and len(ours or ()) == len(expected or ())
        for pair in zip(ours or (), expected or (), strict=True):
            compare(*pair, case)
        return
    assert (ours.dtype, ours.shape) == (expected.dtype, expected.shape), (
        f"got {ours.dtype} {ours.shape}, expected {expected.dtype} {expected.shape}"
    )
    if "bernoulli" in case.name:  # the case holds one draw, from a generator of its own
        assert set(ours.flat) <= {0, 1}
    elif expected.dtype.kind == "f":
        np.testing.assert_allclose(ours, expected, rtol=case.rtol, atol=case.atol)
    else:
        np.testing.assert_array_equal(ours, expected)


def verdict(case, open_session=InferenceSession):
    """One of the three verdicts, and the reason. Any error but a PlanerError is raised."""
    try:
        session = open_session(case.model.SerializeToString())
        names = [entry.name for entry in session.get_inputs()]
        for inputs, outputs in case.data_sets:
            results = session.run(None, dict(zip(names, map(as_array, inputs), strict=True)))
            for ours, expected in zip(results, outputs, strict=True):
                compare(ours, as_array(expected), case)
    except PlanerError as error:
        return REFUSED, str(error)
    except AssertionError as error:
        return WRONG, str(error)
    return PASSED, ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*")
    parser.add_argument("-v", "--verbose", action="store_true", help="also list the refusals")
    parser.add_argument("--record", action="store_true", help=f"rewrite {RECORD.name}")
    options = parser.parse_args()
    if options.record and options.words:
        parser.error("--record runs every case, and takes no words")
    counts, passed = Counter(), []
    for case in all_cases():
        if not options.words or any(word in case.name for word in options.words):
            result, reason = verdict(case)
            counts[result] += 1
            passed += [case.name] if result == PASSED else []
            if result == WRONG or (options.verbose and result == REFUSED):
                print(f"{result} {case.name}: {' '.join(reason.split())[:300]}")
    totals = f"onnx {onnx.__version__}: " + " ".join(
        f"{counts[k]} {k}" for k in (PASSED, REFUSED, WRONG)
    )
    print(totals)
    if options.record:
        RECORD.write_text("\n".join([totals, *sorted(passed), ""]), encoding="utf-8")
    return 1 if counts[WRONG] else 0


if __name__ == "__main__":
    sys.exit(main())
