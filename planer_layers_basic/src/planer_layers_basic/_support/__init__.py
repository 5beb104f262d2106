"""What layers and kernels share: argument checks, array helpers, windows and settings."""
