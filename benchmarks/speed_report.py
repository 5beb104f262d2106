"""The tables and the chart of `speed.py`. A table maps each model to each engine's figures."""

import statistics
from pathlib import Path

REFERENCE = {
    "hed": "HED",
    "craft": "CRAFT",
    "unet": "U-Net",
    "esrgan": "ESRGAN",
    "yolov3": "YOLOv3",
    "resnet18": "ResNet18",
    "mobilenet_v1": "MobileNet v1",
}
SHIPPED = {
    "ocr_det": "OCR detector",
    "ocr_rec": "OCR reader",
    "ocr_cls": "OCR angle",
    "magika": "Magika",
    "minilm": "MiniLM",
    "mobilenetv3_large_100": "MobileNet v3",
    "efficientnet_b0": "EfficientNet B0",
    "convnext_tiny": "ConvNeXt-T",
    "vit_small_patch16_224": "ViT-S",
}
OTHERS = {
    "resnet50": "ResNet50",
    "densenet121": "DenseNet121",
    "shufflenet_v2_x1_0": "ShuffleNet v2",
    "regnet_y_400mf": "RegNetY",
    "swin_t": "Swin-T",
    "unet3d": "3-D U-Net",
}
SERIES = {
    "minilm_queries": "MiniLM, 4 to 47 tokens",
    "piper": "Piper, 19 to 120 phonemes",
    "ddddocr": "ddddocr, 120 to 260 wide",
    "silero_vad": "Silero VAD, one thread",
}
LABELS = REFERENCE | SHIPPED | OTHERS | SERIES
OURS = {"numpy": "NumPy", "native": "Native"}
ENGINES = OURS | {"onnxruntime": "ONNX Runtime", "ncnn": "ncnn", "pytorch": "PyTorch"}
COLOURS = {"numpy": "#86b4e0", "native": "#0b4f94", "ncnn": "#e3b25c", "pytorch": "#b5b5b5"}
BASE = "onnxruntime"


def _line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _rivals(engines: list[str]) -> list[str]:
    return [engine for engine in engines if engine != BASE]


def _ratios(table: dict, engine: str) -> dict[str, float]:
    return {
        name: found[engine]["median"] / found[BASE]["median"]
        for name, found in table.items()
        if engine in found and BASE in found
    }


def head(engines: list[str]) -> str:
    measured = " / ".join(ENGINES[engine] for engine in engines if engine in (*OURS, BASE))
    cells = ["Model", "ONNX Runtime, ms", *(ENGINES[engine] for engine in _rivals(engines))]
    cells += [f"Peak MB: {measured}", "Planer's error"]
    return f"{_line(cells)}\n{'|---' * len(cells)}|"


def row(name: str, found: dict, engines: list[str]) -> str:
    """Times are ratios to ONNX Runtime's, or milliseconds where that did not run."""

    def time_of(engine: str, unit: float | None) -> str:
        if engine not in found:
            return ""
        median, spread = found[engine]["median"], found[engine]["spread"]
        shown = (
            f"{median * 1e3:.{1 if median > 1e-3 else 3}f}"
            if unit is None
            else f"{median / unit:.2f}"
        )
        return f"{shown} ±{spread:.0%}"

    unit = found[BASE]["median"] if BASE in found else None
    peaks = [f"{found[e]['peak']:.0f}" for e in (*OURS, BASE) if "peak" in found.get(e, ())]
    errors = [found[engine]["error"] for engine in OURS if "error" in found.get(engine, ())]
    cells = [LABELS[name], time_of(BASE, None), *(time_of(e, unit) for e in _rivals(engines))]
    return _line([*cells, " / ".join(peaks), f"{max(errors):.0e}" if errors else ""])


def means(table: dict, engines: list[str]) -> str:
    """Only for the engines that ran every model, so that the means can be compared."""
    columns = [_ratios(table, engine).values() for engine in _rivals(engines)]
    cells = [f"{statistics.geometric_mean(c):.2f}" if len(c) == len(table) else "" for c in columns]
    return _line(["Geometric mean", "", *cells, "", ""])


def draw(results: dict[str, dict], path: Path) -> None:
    from matplotlib.figure import Figure

    reference, shipped, others, sizes, series, start = results
    layout = [[reference] * 6, [shipped] * 6, [others] * 6, [sizes] * 2 + [start] * 4]
    layout.append([series] * 6)
    figure = Figure(figsize=(9.5, 11), layout="constrained")
    panels = figure.subplot_mosaic(layout)
    for title, table in results.items():
        axes, names = panels[title], list(table)
        engines = [engine for engine in COLOURS if _ratios(table, engine)]
        width = 0.84 / len(engines)
        for position, engine in enumerate(engines):
            ratios = _ratios(table, engine)
            places = [names.index(name) - 0.42 + width * (position + 0.5) for name in ratios]
            heights = [ratio - 1 for ratio in ratios.values()]  # wins hang below the line
            bars = axes.bar(places, heights, width, 1, label=ENGINES[engine], color=COLOURS[engine])
            axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios.values()], fontsize=7.5)
        axes.set_yscale("log", base=2)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.update_datalim([(0, 0.5), (0, 2)])  # so that a small difference looks small
        axes.use_sticky_edges = False
        axes.margins(0.02, 0.15)
        axes.axhline(1, color="#333333", linewidth=0.8, label=ENGINES[BASE], zorder=0)
        axes.set_xticks(range(len(names)), [LABELS[name] for name in names], fontsize=8.5)
        axes.set_title(title, loc="left", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    legend = panels[reference].get_legend_handles_labels()
    figure.legend(*legend, frameon=False, ncols=len(ENGINES), loc="outside upper center")
    figure.supylabel("Time divided by ONNX Runtime's (below the line is faster)", fontsize=10)
    figure.savefig(path, dpi=100)
