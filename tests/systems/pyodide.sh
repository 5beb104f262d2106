#!/usr/bin/env bash
# Pyodide, the Python of browsers, under Node.
source "$(dirname "$0")/common.sh"
needs node npm

cp "$SYSTEMS/../../examples/browser/package.json" .
npm install --silent
installer 3.14 pyemscripten_2026_0_wasm32
./install --ignore-requires-python numpy==2.6.0rc1 pluggy threadpoolctl tqdm pytest hypothesis \
  tifffile networkx
cp "$SYSTEMS/pyodide.mjs" .
launcher <<END
exec node '$PWD/pyodide.mjs' "\$@"
END
