"""Names that every vendor accepts."""

import re
from base64 import b32encode
from collections.abc import Iterable
from hashlib import blake2b

# Vendors take 64 characters, and an MCP client adds a prefix such as `mcp__server__`.
MAX_ALIAS = 40
# Separators stand alone here, so `__` in an alias is always a dot and `--` always marks a hash.
_ORDINARY = re.compile(r"[A-Za-z][A-Za-z0-9]*(?:[._-][A-Za-z0-9]+)*").fullmatch


def alias(name: str) -> str:
    """A capability's name as a tool. It depends on that name alone."""
    readable = name.replace(".", "__")
    if len(readable) <= MAX_ALIAS and _ORDINARY(name):
        return readable
    stem = identifier(name)
    if len(stem) > 26:  # the start names the system, and the end the operation
        stem = f"{stem[:9]}_{stem[-16:]}"
    return f"{stem}--{b32encode(blake2b(name.encode()).digest()).decode().lower()[:12]}"


def resolve(tool: str, names: Iterable[str]) -> str | None:
    """The capability among `names` that has this alias. For many look-ups, keep a dict."""
    return next((name for name in names if alias(name) == tool), None)


def identifier(text: str) -> str:
    word = "_".join(re.findall("[A-Za-z0-9]+", text)) or "arg"
    return f"_{word}" if word[0].isdigit() else word
