"""The ways to find out which ops a model runs. Each passes them to a `Recorder`."""
