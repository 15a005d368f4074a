"""Puts a Python that no hook could wrap under the vendor tool, before it has run a line of the user's code."""

import os

_CHORES = {"pip", "pip3", "conda", "mamba", "venv", "virtualenv", "ensurepip", "profagent", "tensorboard"}


def under_wrapper() -> None:
    with open("/proc/self/cmdline", "rb") as file:
        command = [os.fsdecode(word) for word in file.read().split(b"\0")[:-1]]
    program = next((word for word in command[1:] if not word.startswith("-")), None)
    if program is None or os.path.basename(program) in _CHORES:
        return
    if "-c" in command[: command.index(program, 1)] and "torch" not in program:
        return
    wrapper = os.environ["PROFAGENT_WRAPPER"]
    try:
        os.execv(wrapper, [wrapper, *command])
    except OSError:
        pass  # Out of reach, as in a container: the job goes on, and `status` says so.
