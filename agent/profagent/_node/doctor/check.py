"""The outcome of one check."""

from typing import Literal

from msgspec import Struct


class Check(Struct):
    name: str
    state: Literal["ok", "remark", "fault"]
    message: str
    fix: str = ""


def ok(name: str, message: str) -> Check:
    return Check(name, "ok", message)


def remark(name: str, message: str, fix: str = "") -> Check:
    return Check(name, "remark", message, fix)


def fault(name: str, message: str, fix: str) -> Check:
    return Check(name, "fault", message, fix)
