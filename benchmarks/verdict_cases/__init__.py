"""The cases that verdicts.py scores. Their right answers are model-labelled, except where a trace's author gave one."""

from . import real, shared
from .simulated import jobs

CASES = shared.CASES + real.CASES + jobs.CASES
