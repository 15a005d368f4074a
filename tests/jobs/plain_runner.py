"""Imports torch once, and forks for each script named on stdin. Each runs unprofiled, and ends as a program does."""

import os
import runpy
import sys

import quick_torch  # noqa: F401

while path := sys.stdin.readline().strip():
    if not (child := os.fork()):
        os.chdir(os.path.dirname(path))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(os.open("plain.out", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
        runpy.run_path(path, run_name="__main__")
        break
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
