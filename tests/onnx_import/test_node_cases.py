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
from onnx_node_cases import PASSED, RECORD, REFUSED, WRONG, all_cases, as_array, verdict
from planer_core import find_converters

MANUAL = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text(encoding="utf-8")
SUPPORTED = set(
    """
    Abs Acos Acosh Add AffineGrid And ArgMax ArgMin Asin Asinh Atan Atanh Attention AveragePool
    BatchNormalization BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow Cast
    CastLike CausalConvWithState Ceil Celu CenterCropPad Clip Col2Im Compress Concat Constant
    ConstantOfShape Conv ConvTranspose Cos Cosh CumProd CumSum DeformConv DepthToSpace Div Dropout
    Einsum Elu Equal Erf Exp Expand Expm1 EyeLike Flatten Floor GRU Gather GatherElements GatherND
    GeGLU Gelu Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GridSample
    GroupNormalization GroupedMatMul HammingWindow HannWindow HardSigmoid HardSwish Hardmax Identity
    InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual Log
    Log1p LogCumSumExp LogSoftmax LpNormalization LpPool MatMul Max MaxPool MaxUnpool Mean
    MeanVarianceNormalization Min Mish Mod Mul Neg NegativeLogLikelihoodLoss NonMaxSuppression
    NonZero Not OneHot Or PRelu Pad Pow RMSNormalization RNN Range Reciprocal ReduceL1 ReduceL2
    ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare
    Relu Reshape Resize ReverseSequence RoiAlign RotaryEmbedding Round Scatter ScatterElements
    ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh Size Slice Softmax SoftmaxCrossEntropyLoss
    Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum SwiGLU Swish Tan Tanh TensorScatter
    ThresholdedRelu Tile TopK Transpose Trilu Unsqueeze Upsample Where Xor
    Bernoulli ConvInteger DFT DequantizeLinear DynamicQuantizeLinear MatMulInteger Multinomial
    QLinearConv QLinearMatMul QuantizeLinear RandomNormal RandomNormalLike RandomUniform
    RandomUniformLike STFT
    If Loop Scan SequenceMap SequenceEmpty SequenceConstruct SequenceInsert SequenceErase SequenceAt
    SequenceLength SplitToSequence ConcatFromSequence Optional OptionalHasElement OptionalGetElement
    """.split()  # noqa: SIM905
)
RECORDED_TOTALS, *RECORDED = RECORD.read_text(encoding="utf-8").splitlines()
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


def test_the_manual_lists_the_supported_ops():
    table = MANUAL.split("## Supported ops")[1].split("\n## ")[0]
    cells = re.findall(r"^\|.*\| (.*) \|$", table, re.M)[1:]
    assert set(re.findall(r"\w+", " ".join(cells))) == SUPPORTED


def test_every_op_with_a_converter_is_held_to_its_cases():
    rules = find_converters("planer.onnx")[0].values()
    targets = {target for rule in rules for target in rule.targets if isinstance(target, str)}
    assert {op for op in ALL_OPS if f"onnx::{op}" in targets} - SUPPORTED == set()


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


@pytest.mark.slow
@pytest.mark.parametrize("op", sorted(SUPPORTED & set(ALL_OPS)))
def test_passes_with_constant_weights_and_after_saving(op, tmp_path):
    def saved(content):
        planer.InferenceSession(content).net.save(tmp_path / "model")
        return planer.InferenceSession(tmp_path / "model")

    # Attention is inlined, and its many cases would only repeat those of its parts.
    found = {case.name: verdict(as_exported(case), saved) for case in must_pass(op)[:40]}
    assert {name: result for name, result in found.items() if result[0] != PASSED} == {}


def without_shapes(case):
    model = copy.deepcopy(case.model)
    for entry in (*model.graph.input, *model.graph.output):
        entry.type.tensor_type.ClearField("shape")
    return dataclasses.replace(case, model=model)


@pytest.mark.slow
# ONNX itself gives no definition of CausalConvWithState without a rank.
@pytest.mark.parametrize("op", sorted(SUPPORTED & set(ALL_OPS) - {"CausalConvWithState"}))
def test_passes_where_ranks_are_known_only_at_run_time(op):
    found = {case.name: verdict(without_shapes(case)) for case in must_pass(op)[:12]}
    assert {name: result for name, result in found.items() if result[0] != PASSED} == {}


def test_each_case_that_passed_still_passes():
    """With any release of onnx. Another one than was recorded may lack or rename a few cases."""
    found = {name: result for op in ALL_OPS for name, (result, _) in verdicts(op).items()}
    assert [name for name in RECORDED if found.get(name, PASSED) != PASSED] == []
    # The oldest release that Planer takes came before a fifth of the recorded cases.
    least = 1509 if onnx.__version__.startswith("1.22.") else 0.85 * len(RECORDED)
    assert len(found.keys() & RECORDED) >= least
    if RECORDED_TOTALS.startswith(f"onnx {onnx.__version__}:"):
        passed = sorted(name for name, result in found.items() if result == PASSED)
        assert passed == RECORDED, "run python benchmarks/onnx_node_cases.py --record"
        assert f" {Counter(found.values())[REFUSED]} {REFUSED} " in RECORDED_TOTALS


def test_the_manual_gives_the_recorded_counts():
    version, passed, _, refused = RECORDED_TOTALS.replace(":", "").split()[1:5]
    assert int(passed) == len(RECORDED)
    assert f"With onnx {version}, {int(passed):,} pass and {int(refused):,} raise" in MANUAL
