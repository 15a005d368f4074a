"""The text of the user's lines, read inside the job, since a container's files cannot be reached from outside."""

from __future__ import annotations

from .originals import open, os

MAX_FILE_BYTES = 4 << 20
MAX_LINE_CHARACTERS = 300


def all_lines(path: str, started: float) -> list[str]:
    """None of a file that has changed since the process began: its lines may have moved."""
    try:
        status = os.stat(path)
        if not 0 < status.st_size <= MAX_FILE_BYTES or status.st_mtime > started + 2:
            return []
        with open(path, "rb") as file:
            return [line.decode("utf-8", "replace") for line in file.read().splitlines()]
    except (OSError, ValueError):
        return []


def read_lines(path: str, numbers: list[int], started: float) -> dict[int, str]:
    lines = all_lines(path, started)
    wanted = (number for number in numbers if 0 < number <= len(lines))
    return {number: lines[number - 1].strip()[:MAX_LINE_CHARACTERS] for number in wanted}
