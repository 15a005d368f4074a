"""Relaxes shaken crystals of LiMnO2 with the pretrained CHGNet and its StructOptimizer."""

import sys

import numpy as np
import pynvml
from pymatgen.core import Lattice, Structure

# CHGNet asks nvidia-ml-py3 for the emptiest GPU. Installing that would overwrite the newer pynvml.
sys.modules["nvidia_smi"] = pynvml
from chgnet.model import StructOptimizer  # noqa: E402

generator = np.random.default_rng(0)
sites = [[0, 0, 0.126], [0, 0, 0.635], [0, 0.5, 0.144], [0, 0.5, 0.602]]
sites += [[0.5 - x, 0.5 - y, -z] for x, y, z in sites]
cell = Structure(Lattice.orthorhombic(2.81, 4.57, 5.76), ["Li", "Mn", "O", "O"] * 2, sites)

relaxer = StructOptimizer()
for _ in range(2):
    structure = cell * (2, 2, 1)
    for site in structure:
        site.coords = site.coords + generator.normal(0, 0.05, 3)
    result = relaxer.relax(structure)
    energies = result["trajectory"].energies
    print("relaxed in", len(energies), "steps to", energies[-1] / len(structure), "eV per atom")
