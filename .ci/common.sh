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

# install_for_platform TAG FOLDER: the project and its dependencies, from that platform's wheels.
install_for_platform() {
  python3 -m pip install --platform "$1" --python-version $foreign_python --only-binary=:all: \
    --no-compile --root-user-action=ignore --target "$2" "$root"
}
