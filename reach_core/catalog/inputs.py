"""A card's rules for its arguments."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import count
from typing import Any

from agent_reach import jsontext
from agent_reach.call_warnings import CallWarning, WarningKind
from agent_reach.errors import ReachError, Reason, Violation, did_you_mean
from agent_reach.resources.conversion import Conversion
from reach_core.catalog.conversions import ConversionStep, apply_steps, compile_steps
from reach_core.catalog.normalising import Changes, Normaliser, TooManyChanges, notes_of
from reach_core.catalog.schemas import Schema, closed
from reach_core.catalog.violations import MAX_VIOLATIONS

_MAX_NOTES = 20
_MAX_CONVERTED = 25_000


class BadConversion(ValueError):
    """The fault is in `normalize`, not in the schema."""


class Inputs:
    """Raises ValueError if the schema or a conversion is not valid."""

    def __init__(
        self,
        schema: dict[str, Any] | None,
        normalize: Mapping[str, Conversion] | None = None,
        is_open: bool = False,
    ) -> None:
        strict = (schema or {}) if is_open else closed(schema or {})
        self._schema = Schema(strict)
        if strict.get("type", "object") != "object":
            raise ValueError("arguments are an object, so its `type` must be object")
        self._normaliser = Normaliser(strict)
        try:
            self._cleaning, self._converting = compile_steps(normalize or {})
        except ValueError as error:
            raise BadConversion(str(error)) from None
        for path in normalize or ():
            self.check_described(path)
        self._only_checks = not (normalize or self._normaliser.completes)

    def prepare(self, arguments: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """The arguments to send, and what was changed in them. Raises INVALID_ARGUMENTS.

        The schema describes what an agent sends, so it is checked after text is cleaned up and
        before units and dates take the provider's form.
        """
        is_valid = self._schema.accepts(arguments)
        if is_valid and self._only_checks:
            return arguments, []
        try:
            return self._change(arguments, is_valid)
        except TooManyChanges as error:
            faults = [] if is_valid else self._schema.violations(arguments)
            whole = Violation("", f"{error}; send fewer items")
            raise invalid_arguments([whole, *faults[: MAX_VIOLATIONS - 1]]) from None

    def _change(
        self, arguments: dict[str, Any], is_valid: bool
    ) -> tuple[dict[str, Any], list[str]]:
        changes = Changes()
        declared: list[str] = []
        faults: list[Violation] = []
        # Coerce before cleaning as well as after, since a path to clean may lead into JSON text.
        coerced = arguments if is_valid else self._normaliser.coerce(arguments, changes)
        prepared = apply_steps(self._cleaning, coerced, declared, faults)
        if prepared is not coerced:
            prepared = self._normaliser.coerce(prepared, changes)
        if prepared is not arguments:
            if jsontext.too_deep(prepared):
                message = f"are nested deeper than {jsontext.MAX_DEPTH} levels"
                raise invalid_arguments([Violation("", message)])
            is_valid = self._schema.accepts(prepared)
        if self._normaliser.completes:
            prepared, is_valid = self._complete(prepared, is_valid, changes)
        violations = [] if is_valid else self._schema.violations(prepared)
        prepared = apply_steps(_counted(self._converting), prepared, declared, faults)
        if faults or not is_valid:
            named = {each.path for each in violations}
            raise invalid_arguments(violations + [f for f in faults if f.path not in named])
        if prepared is arguments:
            return arguments, []
        notes = declared + notes_of(changes)
        if len(notes) > _MAX_NOTES:
            notes[_MAX_NOTES:] = [f"{len(notes) - _MAX_NOTES} more changes were made"]
        return prepared, as_warnings(notes)

    def _complete(
        self, arguments: dict[str, Any], is_valid: bool, changes: Changes
    ) -> tuple[dict[str, Any], bool]:
        made = Changes()
        completed = self._normaliser.complete(arguments, made, defaults=True)
        if completed is arguments:
            return arguments, is_valid
        if self._schema.accepts(completed):
            changes |= made
            return completed, True
        if is_valid:  # a default clashes with what was given, as under `oneOf`
            return self._normaliser.complete(arguments, changes, defaults=False), True
        return completed, False

    def check_described(self, path: str) -> None:
        """Refuse a path that the schema lacks: a typo would skip a conversion or the flow rule."""
        place = self._normaliser.outline
        for name in path.split("."):
            if not place.properties:
                place = place.other_items
            if place.properties and name not in place.properties:
                hint = did_you_mean(name, place.properties)
                raise BadConversion(f"{path!r} is not in input_schema.{hint}")
            place = place.child(name)


def _counted(steps: list[ConversionStep]) -> list[ConversionStep]:
    """The steps, with one limit for them all: a date or a unit is slow to convert."""
    if not steps:
        return steps
    done = count(1)

    def change(convert: Callable[[Any], Any], value: Any) -> Any:
        if next(done) > _MAX_CONVERTED:
            raise TooManyChanges(f"have over {_MAX_CONVERTED:,} dates and amounts to convert")
        return convert(value)

    return [ConversionStep(each.path, partial(change, each.change), each.note) for each in steps]


def as_warnings(changes: list[str]) -> list[str]:
    return [str(CallWarning(f"{each}.", WarningKind.NORMALISED)) for each in changes]


def invalid_arguments(violations: list[Violation]) -> ReachError:
    faults = "; ".join(
        f"{each.path[1:] or 'arguments'}: {each.message.rstrip('.')}" for each in violations[:5]
    )
    more = f"; and {len(violations) - 5} more" if len(violations) > 5 else ""
    message = f"Invalid arguments. {faults}{more}.".replace("?.", "?").replace("?;", "?")
    return ReachError(Reason.INVALID_ARGUMENTS, message, violations=violations)
