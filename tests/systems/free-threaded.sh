#!/usr/bin/env bash
# Python without the GIL. Needs micromamba.
source "$(dirname "$0")/common.sh"

conda_python python-freethreading=3.14
./install -r "$SYSTEMS/requirements.txt" onnx onnxruntime jsonschema matplotlib
# A library that is not marked as safe would otherwise bring the GIL back.
launcher <<END
PYTHON_GIL=0 exec '$PWD/env/bin/python' "\$@"
END
