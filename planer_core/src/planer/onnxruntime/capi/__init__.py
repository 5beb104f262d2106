"""The modules in which ONNX Runtime keeps its compiled part. Applications import from them."""
