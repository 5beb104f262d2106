"""The one helper of `onnxruntime.transformers` that running a model needs, in optimum."""
