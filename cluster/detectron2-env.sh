#!/usr/bin/env bash
# Usage: detectron2-env.sh DIR [EXTRAS]
# Builds an environment in DIR with detectron2 from conda-forge, and installs this copy of uncap into it.
# For a GPU, set DETECTRON2='detectron2=0.6=cuda*'.
set -euo pipefail
[ $# -gt 0 ] || { sed -n '2,4s/^# //p' "$0" >&2; exit 2; }
source_folder=$(cd "$(dirname "$0")/.." && pwd)
conda=$(command -v micromamba || command -v mamba || command -v conda) ||
  { echo "error: this needs micromamba, mamba or conda on PATH." >&2; exit 1; }

[ -x "$1/bin/python" ] ||
  "$conda" create --quiet --yes --prefix "$1" --override-channels --channel conda-forge \
    "${DETECTRON2:-detectron2=0.6=cpu_py312*}" pip
"$1/bin/python" -m pip install --quiet "$source_folder${2:+[$2]}"

# A wheel that is imported first would load the system's C++ library, which is too old for conda-forge's torch.
if [ -e "$1/lib/libstdc++.so.6" ]; then
  echo "import ctypes, sys; ctypes.CDLL(sys.prefix + '/lib/libstdc++.so.6')" \
    > "$("$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/conda-libstdcxx.pth"
fi
