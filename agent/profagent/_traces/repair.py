"""A forgiving JSON parser for what Kineto writes when it forgets to escape or to quote.

Kineto pastes text between quotes as it is. So a string ends at the first quote after which the document goes on
plausibly, and a bare word runs to the next member.
"""

import json
import math
import re
from typing import Any

from .._errors import Unreadable

MAX_DEPTH = 200

_KEY = r'"[^"\n]{0,200}"\s*:'
_NEXT_KEY_OR_END = re.compile(rf"{_KEY}|\}}(?=\s*(?:[,\]}}]|\Z))")
_AFTER_MEMBER = rf'\s*(?:,\s*{_KEY}|(?:,\s*)?\}}\s*(?:[\]}}]|,\s*[\]{{"]|,?\s*\Z)|,?\s*\Z)'
_AFTER_ITEM = r'\s*(?:,\s*["\[{\d-]|\]\s*[,\]}]|,?\s*\Z)'
_GOES_ON = {"}": re.compile(_AFTER_MEMBER), "]": re.compile(_AFTER_ITEM)}
_CLOSING_QUOTE = {"}": re.compile(f'"(?={_AFTER_MEMBER})'), "]": re.compile(f'"(?={_AFTER_ITEM})')}
_WORD_END = {"}": re.compile(rf"{_KEY}|\}}"), "]": re.compile(r"[,\]]")}
_STRING = re.compile(r'"[^"\\\x00-\x1f]*(?:\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})[^"\\\x00-\x1f]*)*"')
_LITERAL = re.compile(r"-?(?:0|[1-9][0-9]{0,40})(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?|true|false|null")
_SPACE = re.compile(r"\s*")
_SEPARATORS = re.compile(r"[\s,]*")


class EndOfText(Exception):
    pass


class Mender:
    def __init__(self, text: str) -> None:
        self.text = text
        self.repairs = 0

    def _skip(self, pattern: re.Pattern[str], at: int) -> int:
        skipped = pattern.match(self.text, at)
        if skipped is None or skipped.end() >= len(self.text):
            raise EndOfText
        return skipped.end()

    def _find(self, pattern: re.Pattern[str], at: int) -> re.Match[str]:
        if (found := pattern.search(self.text, at)) is None:
            raise EndOfText
        return found

    def members(self, at: int, into: dict[str, Any], depth: int = 0) -> int:
        """Reads an object from just inside its brace. `into` keeps what was read if the text ends first."""
        while True:
            at = self._skip(_SEPARATORS, at)
            if self.text[at] == "}":
                return at + 1
            found = self._find(_NEXT_KEY_OR_END, at)
            self.repairs += found.start() != at  # Log text between members.
            if found[0] == "}":
                return found.end()
            into[found[0][1 : found[0].rindex('"')]], at = self._value(found.end(), "}", depth)

    def _items(self, at: int, depth: int) -> tuple[list[Any], int]:
        items = []
        while self.text[at := self._skip(_SEPARATORS, at)] != "]":
            item, at = self._value(at, "]", depth)
            items.append(item)
        return items, at + 1

    def _value(self, at: int, closer: str, depth: int) -> tuple[Any, int]:
        if depth > MAX_DEPTH:
            raise Unreadable(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
        at = self._skip(_SPACE, at)
        first = self.text[at]
        if first == "{":
            members: dict[str, Any] = {}
            return members, self.members(at + 1, members, depth + 1)
        if first == "[":
            return self._items(at + 1, depth + 1)
        if first == '"':
            return self._string(at, closer)
        end = self._find(_WORD_END[closer], at).start()
        word = self.text[at:end].strip().rstrip(",").rstrip()
        if _LITERAL.fullmatch(word) and (value := json.loads(word)) not in (math.inf, -math.inf):
            return value, end
        self.repairs += 1
        if before_log_text := re.match(rf"({_LITERAL.pattern})\s*[,\n]", word):
            return json.loads(before_log_text[1]), end
        return word or None, end

    def _string(self, at: int, closer: str) -> tuple[str, int]:
        proper = _STRING.match(self.text, at)
        if proper and (
            _GOES_ON[closer].match(self.text, proper.end()) or self.text.startswith((",\n", "\n"), proper.end())
        ):
            return json.loads(proper[0]), proper.end()
        end = self._find(_CLOSING_QUOTE[closer], at + 1)
        self.repairs += 1
        return self.text[at + 1 : end.start()], end.end()
