#!/usr/bin/env bash
# Installs the committed project outside the checkout, as users do, and runs the demo: from a git
# URL, and from a wheel on the lowest versions that pyproject.toml declares.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv venv
venv/bin/pip install --quiet "git+file://$root"
venv/bin/hived-memory demo

venv/bin/python - "$root/pyproject.toml" >lowest.txt <<'PYTHON'
import sys, tomllib
with open(sys.argv[1], "rb") as file:
    print(*(each.replace(">=", "==") for each in tomllib.load(file)["project"]["dependencies"]), sep="\n")
PYTHON
venv/bin/pip wheel --quiet --no-deps --wheel-dir dist "$root"
venv/bin/pip uninstall --quiet --yes hived-memory
venv/bin/pip install --quiet --requirement lowest.txt dist/*.whl
venv/bin/hived-memory demo
