"""The text of the user's lines, read inside the job, since a container's files cannot be reached from outside."""

from __future__ import annotations

import os

MAX_FILE_BYTES = 4 << 20
MAX_LINE_CHARACTERS = 300


def read_lines(path: str, numbers: list[int], started: float, indented: bool = False) -> dict[int, str]:
    """None of a file that has changed since the process began: its lines may have moved."""
    try:
        status = os.stat(path)
        if not 0 < status.st_size <= MAX_FILE_BYTES or status.st_mtime > started + 2:
            return {}
        with open(path, "rb") as file:
            lines = file.read().splitlines()
    except (OSError, ValueError):
        return {}
    wanted = (number for number in numbers if 0 < number <= len(lines))
    strip = str.rstrip if indented else str.strip
    return {number: strip(lines[number - 1].decode("utf-8", "replace"))[:MAX_LINE_CHARACTERS] for number in wanted}
