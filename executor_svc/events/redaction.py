"""Cut and masked copies of what a call carried, at a cost that its size does not change."""

import html
import json
from typing import Any
from urllib.parse import quote, quote_plus

from agent_reach import jsontext
from executor_svc.delivery.masking import MASK, base64_spellings
from executor_svc.events.sensitive import is_sensitive

CUT = "…"
WITHHELD = "(withheld: the arguments are too large to rule out an echo of a secret)"

# Room is counted in characters, and every value takes some besides its own.
_PER_VALUE = 16
_ARGUMENT_ROOM = 4000
_SEARCH_ROOM = 2000 * _PER_VALUE
_LONGEST_TEXT = 500
_LONGEST_NAME = 100
_DEEPEST = 16
_MOST_SECRETS = 32
# A longer secret is known by its start, and takes the rest of the text with it.
_HEAD = 48
# A shorter one, such as a CVV, turns up in the caller's other text by chance.
_DISTINCTIVE = 6


def cut(text: str, limit: int) -> str:
    """Bounded, and free of lone surrogates, which no encoder takes."""
    if len(text) > limit:
        text = text[:limit] + CUT
    return text if text.isascii() else text.encode(errors="replace").decode()


class Redactor:
    """For one call. It learns the secrets from the arguments, to know them in an echo."""

    __slots__ = ("_declared", "_given", "_room", "_secrets", "_spellings", "_whole", "arguments")

    def __init__(self, declared: frozenset[str], arguments: dict[str, Any] | None) -> None:
        self._declared = declared
        self._given = arguments
        self._secrets: list[Any] = []
        self._spellings: list[str] = []
        self._whole = True
        self._room = _ARGUMENT_ROOM
        self.arguments = self._copy(arguments, _DEEPEST)
        if self._secrets:
            self.search()
            if self._spellings:
                self.arguments = _hide_within(self.arguments, self._spellings, _DISTINCTIVE)

    def search(self) -> None:
        """Look for secrets beyond the part of the arguments that is kept."""
        if self._given is None or (self._whole and not self._secrets):
            return
        left = [(each, True) for each in self._secrets] if self._whole else [(self._given, False)]
        self._given, self._whole = None, False
        found: set[str] = set()
        room = _SEARCH_ROOM
        while left:
            value, secret = left.pop()
            if isinstance(value, dict | list):
                room -= _PER_VALUE * len(value)
                if room < 0:
                    break
                if isinstance(value, list):
                    left += [(each, secret) for each in value]
                else:
                    left += [
                        (each, secret or is_sensitive(name[-_LONGEST_NAME:], self._declared))
                        for name, each in value.items()
                    ]
            elif secret and value is not None and not isinstance(value, bool):
                found.add(cut(str(value), 4 * _HEAD))
                if len(found) > _MOST_SECRETS:
                    break
        else:
            self._whole = True
        spellings = {each[:_HEAD] for text in found for each in _spellings_of(text) if each}
        self._spellings = sorted(spellings, key=len, reverse=True)

    def callers_text(self, text: str, limit: int) -> str:
        text = cut(text, limit)
        return _hide(text, self._spellings, _DISTINCTIVE) if self._spellings else text

    def message(self, text: str) -> str:
        """One of Reach's own, in which anything quoted comes after a colon."""
        text = cut(text, 2 * _LONGEST_TEXT)
        if not self._whole and ": " in text:
            text = f"{text.partition(': ')[0]}: {WITHHELD}"
        return _hide(text, self._spellings, 0)

    def body(self, data: Any, room: int) -> Any:
        if not self._whole:
            return WITHHELD
        self._room = room
        shown = self._copy(data, _DEEPEST)
        self._whole = True  # that is about the arguments
        return _hide_within(shown, self._spellings, 0) if self._spellings else shown

    def _copy(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str:
            value = cut(value, _LONGEST_TEXT)
            self._room -= len(value)
            return value
        if kind is not dict and kind is not list:
            return value
        if kind is list:
            items: list[Any] = []
            for each in value:
                self._room -= _PER_VALUE
                if self._room < 0 or not depth:
                    self._whole = False
                    items.append(f"{CUT} {len(value) - len(items)} more")
                    break
                items.append(self._copy(each, depth - 1))
            return items
        fields: dict[str, Any] = {}
        for name, each in value.items():
            if self._room < 0 or not depth:
                self._whole = False
                fields[CUT] = f"{len(value) - len(fields)} more"
                break
            sensitive = is_sensitive(name[-_LONGEST_NAME:], self._declared)
            if len(name) > _LONGEST_NAME or not name.isascii():
                name = cut(name, _LONGEST_NAME)
            self._room -= _PER_VALUE + len(name)
            if sensitive:
                self._secrets.append(each)
                fields[name] = MASK
            else:
                fields[name] = self._copy(each, depth - 1)
        return fields


def _spellings_of(secret: str) -> set[str]:
    """How a provider might echo it."""
    spellings = {secret, secret.lower(), secret.upper(), *base64_spellings(secret)}
    if not (secret.isascii() and secret.isalnum()):
        spellings |= {
            " ".join(secret.split()),
            "".join(secret.replace("-", "").split()),
            jsontext.encode(secret)[1:-1].decode(),
            json.dumps(secret)[1:-1],  # in ASCII
            quote(secret, ""),
            quote_plus(secret),
            html.escape(secret),
        }
    return spellings


def _hide(text: str, spellings: list[str], shortest: int) -> str:
    for secret in spellings:
        if len(secret) < shortest:
            break
        if len(secret) == _HEAD and secret in text:
            text = text.partition(secret)[0] + MASK + CUT
        text = text.replace(secret, MASK)
    # A cut, ours or an earlier one, may have gone through a secret.
    head, mark, tail = text.rpartition(CUT)
    if mark:
        starts = (each[:size] for each in spellings for size in range(1, len(each)))
        if size := max((len(start) for start in starts if head.endswith(start)), default=0):
            return head[:-size] + MASK + mark + tail
    return text


def _hide_within(value: Any, spellings: list[str], shortest: int) -> Any:
    if isinstance(value, dict):
        return {
            _hide(name, spellings, _DISTINCTIVE): _hide_within(each, spellings, shortest)
            for name, each in value.items()
        }
    if isinstance(value, list):
        return [_hide_within(each, spellings, shortest) for each in value]
    if isinstance(value, str):
        return _hide(value, spellings, shortest)
    if value is None or isinstance(value, bool):
        return value
    text = str(value)
    return value if _hide(text, spellings, shortest) == text else MASK
