"""When two intents count as the same."""

import re
import unicodedata

_WORD = re.compile(r"\w+")
# A number, but not the digit of a name such as `v2` or `s3`.
_NUMBER = re.compile(r"(?<![a-z\d])\d+")


def wording(intent: str) -> str:
    """The intent without its letter case, spacing and punctuation, and with 1 for each number."""
    text = unicodedata.normalize("NFKC", intent).casefold()
    return " ".join(_WORD.findall(_NUMBER.sub("1", text)))
