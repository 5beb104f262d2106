"""ONNX detectors that return fixed rows, with metadata as Ultralytics writes it."""

import numpy as np
import onnx


def fixed_rows(path, rows, size="64,64", dtype="float", **metadata):
    """Writes a model that returns `rows` for any picture, and gives its path."""
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        g ({dtype}[1,3,{size}] x) => (float[1,a,b] y) {{
            floats = Cast<to=1>(x)  mean = ReduceMean<keepdims=0>(floats)
            zero = Sub(mean, mean)  y = Add(rows, zero) }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([rows]), "rows"))
    onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.save(model, path)
    return path
