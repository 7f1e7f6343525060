# Sourced by the scripts beside it: makes .venv, installs uncap with the extras in $extras, and activates it.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
[ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
. .venv/bin/activate
wanted=$(cat pyproject.toml constraints.txt | cksum)
if [ "$(cat ".venv/installed-${extras:-plain}" 2>/dev/null)" != "$wanted" ]; then
  echo "Installing uncap into .venv. The first time takes a few minutes." >&2
  python -m pip install --quiet --constraint constraints.txt --editable ".${extras:+[$extras]}"
  echo "$wanted" > ".venv/installed-${extras:-plain}"
fi
