#!/usr/bin/env bash
# CPython for Windows, under Wine.
source "$(dirname "$0")/common.sh"
needs wine micromamba

micromamba create -q -y -p "$PWD/env" --platform win-64 -c conda-forge python=3.11
installer 3.11 win_amd64
./install -r "$SYSTEMS/requirements.txt" colorama tzdata onnx onnxruntime opencv-python-headless \
  imagecodecs zarr
echo 'import site, sys; site.addsitedir(sys.prefix + "/../site")' > env/Lib/site-packages/site.pth

# Wine's own C library lacks crealf, which NumPy 2 calls, and its C++ one crashes ONNX Runtime.
export WINEDLLOVERRIDES='ucrtbase,msvcp140,msvcp140_1,vcruntime140,vcruntime140_1=n,b;mscoree,mshtml='
export WINEPREFIX=$PWD/wine WINEDEBUG=-all
wine winecfg -v win10
# Python needs pipes as its streams.
launcher <<END
set -o pipefail
export WINEPREFIX='$WINEPREFIX' WINEDEBUG=-all WINEDLLOVERRIDES='$WINEDLLOVERRIDES'
wine '$PWD/env/python.exe' "\$@" </dev/null 2>&1 | cat
END
