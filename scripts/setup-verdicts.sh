#!/bin/sh
# Installs the packages that benchmarks/verdict_cases/programs are built on into .tools/verdicts (about 7 GB).
# They have an environment of their own because PyPI's torchvision needs PyPI's torch. CI does not use it.
set -eu
cd "$(dirname "$0")/.."
environment=$PWD/.tools/verdicts
wanted=benchmarks/verdict_cases/requirements.txt

cmp -s "$wanted" "$environment/installed.txt" && exit
[ -x "$environment/bin/pip" ] || "${PYTHON:-python3}" -m venv --clear "$environment"
"$environment/bin/pip" install --quiet --no-compile --requirement "$wanted"
cp "$wanted" "$environment/installed.txt"
