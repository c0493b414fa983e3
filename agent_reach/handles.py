"""A handle names a kept result. `HANDLE-2` is its second file, and `HANDLE-text` its text."""

import os
import re

PREFIX = "reach-handle-"
TEXT = "text"
# Begins the NOT_FOUND of a handle, for which a model needs other advice than for a tool.
UNKNOWN = "There is no result with the handle"

_parts = re.compile(rf"({PREFIX}[0-9a-f]{{24}})(?:-({TEXT}|[1-9][0-9]{{0,5}}))?").fullmatch
# Wider, so that a handle with a wrong digit is refused, and not sent as a file's content.
_looks_like = re.compile(rf"{PREFIX}[\w-]{{1,64}}").fullmatch


def new_handle() -> str:
    return PREFIX + os.urandom(12).hex()


def is_handle(value: object) -> bool:
    return isinstance(value, str) and value.startswith(PREFIX) and bool(_looks_like(value))


def of_part(handle: str, part: int | str) -> str:
    return f"{split(handle)[0]}-{part}"


def split(handle: str) -> tuple[str, str]:
    """The result's own handle, and the part that it names. Both are empty if it is malformed."""
    found = _parts(handle)
    return (found[1], found[2] or "") if found else ("", "")
