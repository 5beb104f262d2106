"""The layers that model files write as `detection.KIND`."""
