#!/bin/sh
# Installs the programs of benchmarks/programs into .tools/programs (about 16 GB), with their models and generated data.
# After this they run offline. CI does not use it.
set -eu
cd "$(dirname "$0")/.."
environment=$PWD/.tools/programs
wanted=benchmarks/programs/requirements.txt
alone=benchmarks/programs/requirements-alone.txt
prepare=benchmarks/programs/prepare.py

cat "$wanted" "$alone" "$prepare" | cmp -s - "$environment/installed.txt" && exit
[ -x "$environment/bin/pip" ] || "${PYTHON:-python3}" -m venv --clear "$environment"
# With bytecode, or the first timed run would pay for compiling what it imports late.
"$environment/bin/pip" install --quiet --requirement "$wanted"
"$environment/bin/pip" install --quiet --no-deps --requirement "$alone"
HF_HOME=$environment/models "$environment/bin/python" "$prepare" "$environment/data"
cat "$wanted" "$alone" "$prepare" >"$environment/installed.txt"
