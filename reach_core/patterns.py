"""Sets of names, in which `*` stands for any text."""

import fnmatch
import re
from collections.abc import Iterable


class Patterns:
    __slots__ = ("_exact", "_wild", "everything", "texts")

    def __init__(self, patterns: Iterable[str] = ()) -> None:
        self.texts = tuple(patterns)
        self.everything = "*" in self.texts
        self._exact = frozenset(text for text in self.texts if "*" not in text)
        wild = [fnmatch.translate(text) for text in self.texts if "*" in text]
        self._wild = re.compile("|".join(wild)).match if wild else None

    def __contains__(self, name: str) -> bool:
        if self.everything or name in self._exact:
            return True
        return self._wild is not None and self._wild(name) is not None
