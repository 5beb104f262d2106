"""Every use of PyTorch's private API, each with its reason. No other module names any of it."""
