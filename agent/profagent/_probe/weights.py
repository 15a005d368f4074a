"""A module's parameters, as torch registered them. A job's own `parameters()` may take or give anything."""

from __future__ import annotations

import sys
from typing import Any, Iterator


def weights_of(module: Any, recurse: bool = True) -> Iterator[Any]:
    return (each for _, each in sys.modules["torch"].nn.Module.named_parameters(module, recurse=recurse))
