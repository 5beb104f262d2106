"""The front end that is built on TorchScript and its tracer."""
