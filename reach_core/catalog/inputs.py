"""A card's rules for its arguments."""

from typing import Any

from agent_reach.errors import ReachError, Reason, Violation
from reach_core.catalog.schemas import Schema, closed


class Inputs:
    """Raises ValueError if the schema is not valid."""

    def __init__(self, schema: dict[str, Any] | None) -> None:
        schema = schema or {}
        self._schema = Schema(closed(schema))
        if schema.get("type", "object") != "object":
            raise ValueError("arguments are an object, so its `type` must be object")

    def prepare(self, arguments: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """The arguments to send, and what was changed in them. Raises INVALID_ARGUMENTS."""
        if not self._schema.accepts(arguments):
            raise invalid_arguments(self._schema.violations(arguments))
        return arguments, []


def invalid_arguments(violations: list[Violation]) -> ReachError:
    faults = "; ".join(
        f"{each.path[1:] or 'arguments'}: {each.message.rstrip('.')}" for each in violations[:5]
    )
    more = f"; and {len(violations) - 5} more" if len(violations) > 5 else ""
    message = f"Invalid arguments. {faults}{more}.".replace("?.", "?").replace("?;", "?")
    return ReachError(Reason.INVALID_ARGUMENTS, message, violations=violations)
