"""With the real pyslurm, which builds only against its own Slurm release."""

import importlib.util

import pytest


@pytest.mark.skipif(
    importlib.util.find_spec("pyslurm") is None,
    reason="needs a pyslurm for this Slurm in .venv, and none is packaged for Debian's releases of Slurm",
)
def test_pyslurm_and_slurm_s_commands_give_the_same_answer(lab):
    job = lab.submit("true", "--hold --comment='profile:torch and more'")
    both = f"from profagent._slurm import *; print(job_from_pyslurm('{job}')); print(job_from_commands('{job}'))"
    first, second = lab.sh("python -", user="ada", stdin=both).stdout.splitlines()
    assert first == second != "None"
