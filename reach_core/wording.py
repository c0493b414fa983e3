"""When two intents count as the same."""

import json
import re
import unicodedata

_WORD = re.compile(r"\w+")
# A number, but not the digit of a name such as `v2` or `s3`.
_NUMBER = re.compile(r"(?<![a-z\d])\d+")


def wording(intent: str) -> str:
    """The intent without its letter case, spacing and punctuation, and with 1 for each number."""
    text = unicodedata.normalize("NFKC", intent).casefold()
    return " ".join(_WORD.findall(_NUMBER.sub("1", text)))


def quoted(text: str) -> str:
    """Someone else's text as a JSON string, with escapes for what a person would not see."""
    return "".join(e if e.isprintable() else json.dumps(e)[1:-1] for e in _as_json(text))


def _as_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
