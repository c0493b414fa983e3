"""The warnings of a result. On the wire each is text, which starts with its kind if it has one."""

from enum import StrEnum
from typing import NamedTuple


class WarningKind(StrEnum):
    NORMALISED = "normalised"  # an argument was changed or filled in
    CONVERTED = "converted"  # `result.convert` changed a field
    DRIFT = "drift"  # the provider no longer matches its card
    CUT = "cut"  # the answer is incomplete
    ACCEPTED = "accepted"  # the provider has not finished
    OTHER = ""


class CallWarning(NamedTuple):
    text: str
    kind: WarningKind = WarningKind.OTHER

    def __str__(self) -> str:
        return f"{self.kind}: {self.text}" if self.kind else self.text


# Begins a warning about what a result leaves to its handle, and not about a provider's own paging.
LEFT_OUT = f"{WarningKind.CUT}: only a part is shown."
