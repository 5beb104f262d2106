"""Opens ONNX files in Planer. `read_net("model.onnx")` finds this package by itself."""
