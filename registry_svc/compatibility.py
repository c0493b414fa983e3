"""Which differences between two versions of a card break its callers. Free of I/O."""

from collections.abc import Mapping
from typing import Any

from agent_reach.errors import Violation


def breaking_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[Violation]:
    """Both are card documents. A violation's path points into the card."""
    if old.get("effect") != new.get("effect"):
        return [Violation("/effect", f"it was {old.get('effect')}")]
    return []
