"""The front end that is built on `torch.export`. It is slow to import, so it is imported on use."""
