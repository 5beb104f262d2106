#!/usr/bin/env bash
# The oldest Python and NumPy that Planer supports. Needs micromamba.
source "$(dirname "$0")/common.sh"

conda_python python=3.10
./install -r "$SYSTEMS/requirements.txt" 'numpy==1.26.*' 'onnx==1.22.*' onnxruntime \
  opencv-python-headless imagecodecs zarr jsonschema matplotlib
