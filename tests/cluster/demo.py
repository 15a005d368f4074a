"""`make demo-slurm`: the sbatch story on the test cluster."""

import sys

from cluster.lab import HOME, Lab, why_not

if why_not():
    sys.exit(f"This demo needs {why_not()}. `make demo` needs neither.")
print("Starting a two-node Slurm cluster in its own namespaces, and installing profagent on it.")
lab = Lab()
try:
    lab.start().sh(f"cp {HOME}/examples/* .", user="ada")
    for command in (
        "sbatch --wait --comment=profile:torch job.sh --plant slow-rank --batch 512",
        "cat slurm-1.out",
        "profagent report --wait 1 >/dev/null; profagent status 1",
        "profagent report 1",
    ):
        print(f"\nada@login$ {command}", flush=True)
        print(lab.sh(command, user="ada").stdout, end="")
finally:
    lab.close()
