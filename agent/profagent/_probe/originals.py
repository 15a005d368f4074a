"""Python's clocks and files as they were when torch was imported.

A job may mock them, as a test suite does. The probe must then neither use up the mock's answers nor believe them.
"""

import builtins
import json
import os
import time
from types import SimpleNamespace
from typing import TYPE_CHECKING

__all__ = ["json", "open", "os", "time"]

open = builtins.open
if not TYPE_CHECKING:
    json, os, time = (SimpleNamespace(**vars(module)) for module in (json, os, time))
    os.path = SimpleNamespace(**vars(os.path))
