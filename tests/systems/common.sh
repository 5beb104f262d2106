# Shared by the scripts that set up another system. Each takes a folder, and leaves two
# commands in it: `python`, and `install`, which takes the arguments of `pip install`.
set -euo pipefail
SYSTEMS=$(cd "$(dirname "$0")" && pwd)
PIP=${PIP:-$SYSTEMS/../../.venv-uv/bin/pip}
mkdir -p "$1"
cd "$1"

# Stops with a message unless all these programs are installed.
needs() {
  for program; do
    command -v "$program" > /dev/null && continue
    echo "$0 needs $program: install it, or put it on PATH" >&2
    exit 1
  done
}

# Writes the command `install`, for wheels of this Python version and these platform tags.
installer() {
  local version=$1
  shift
  cat > install <<END
#!/bin/sh
exec "$PIP" install -q --upgrade --no-compile --target "$PWD/site" --only-binary :all: \\
  --python-version $version $(printf -- '--platform %s ' "$@") "\$@"
END
  chmod +x install
}

# Writes the command `python` from standard input.
launcher() {
  { echo '#!/bin/bash'; cat; } > python
  chmod +x python
}

# Sets up this conda-forge package of Python, for the machine itself.
conda_python() {
  needs micromamba
  micromamba create -q -y -p "$PWD/env" -c conda-forge "$1" pip
  printf '#!/bin/sh\nexec "%s" -m pip install -q --force-reinstall "$@"\n' "$PWD/env/bin/python" > install
  chmod +x install
  launcher <<< "exec '$PWD/env/bin/python' \"\$@\""
}
