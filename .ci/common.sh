# What the scripts here share. Sourcing it moves to the project's root, and makes $scratch.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
root=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_QUIET=1 DUALCAST_CACHE_DIR=$scratch/kernels
unset PYTHONPATH PYTHONDONTWRITEBYTECODE

apt_install() {
  local sudo=$([[ $EUID == 0 ]] || echo sudo)
  $sudo apt-get update -qq
  $sudo apt-get install -qq --yes --no-install-recommends "$@" >/dev/null
}

# conda_create FOLDER PACKAGE...
conda_create() {
  command -v micromamba >/dev/null || { echo "$0 needs micromamba on PATH" >&2; exit 1; }
  micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
}

# The Python for other platforms. pip and conda must agree on it.
foreign_python=3.12

# install_foreign FOLDER --platform TAG...: the project, with that platform's wheels.
install_foreign() {
  python3 -m pip install --python-version $foreign_python --only-binary=:all: --no-compile \
    --no-warn-conflicts --target "$@" "$root"
}

# test_lifter PYTHON VENV: the lifter, adapt and the checks of slopes read bytecode, which changes
# with every Python, and the public names must not.
test_lifter() {
  "$1" -m venv "$2"
  "$2/bin/pip" install "$root" pytest scipy
  DUALCAST_PROGRAMS=10 "$2/bin/pytest" -q -p no:cacheprovider tests/core/python \
    tests/core/checks/test_{wrong,unseen}_slopes.py tests/core/engine/complexes/test_broadcast.py \
    tests/core/base/test_bytecode.py tests/test_public_names.py tests/core/modules/files/test_pickles.py \
    tests/core/engine/test_in_place.py
}
