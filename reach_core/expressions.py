"""CEL for conditions and JMESPath for projections. Compiling either raises ValueError."""

from collections.abc import Mapping
from functools import cache, cached_property, lru_cache
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_strings
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions

from agent_reach.errors import ReachError, Reason, shorten
from agent_reach.jsontext import as_text
from agent_reach.limits import MAX_SELECT_CHARACTERS
from agent_reach.numbers import rounded
from reach_core import cel_limits, code_comparison
from reach_core.exact_jmespath import (
    ExactInterpreter,
    TooMuchWork,
    finds_nothing,
    parse,
    without_constants,
)


class EvaluationError(Exception):
    """An expression could not be evaluated on this data."""


class Condition:
    """A CEL condition. With `codes`, "0" equals 0 and "true" equals true: XML has no types."""

    def __init__(self, text: str, variables: tuple[str, ...], *, codes: bool = False) -> None:
        self.text = text
        try:
            self._program = _environment(variables).compile(text)
            limited = cel_limits.rewrite(text)
            self._is_metered = limited != text
            if codes or self._is_metered:
                final = code_comparison.rewrite(limited) if codes else limited
                self._program = _environment(variables).compile(final)
        except RuntimeError as error:
            problem = str(error).splitlines()[0].partition("<input>:")[2].partition(" (in cont")[0]
            raise ValueError(
                f"not valid CEL at {problem}. It can use: {', '.join(variables)}."
            ) from None
        if self._program.return_type() not in (cel.Type.BOOL, cel.Type.DYN):
            raise ValueError("must be true or false, like `x > 0`")
        self._fields = cel_limits.fields_read(text, variables)

    def holds(self, variables: Mapping[str, Any]) -> bool:
        variables = cel_limits.only(self._fields, variables)
        outcome = self._evaluate(variables)
        if not isinstance(outcome, bool):
            # CEL takes no Decimal and no integer past 64 bits, not even in a field that it ignores.
            outcome = self._evaluate(rounded(dict(variables)))
        # The library returns an error as a value, and that value is truthy.
        if not isinstance(outcome, bool):
            raise EvaluationError(shorten(str(outcome)))
        return outcome

    def _evaluate(self, variables: Mapping[str, Any]) -> Any:
        meter = cel_limits.start_meter() if self._is_metered else None
        try:
            outcome = self._program.eval(data=variables).value()
        except (RuntimeError, ValueError, TypeError) as error:
            outcome = error
        if meter and meter.is_spent:
            raise EvaluationError("it takes more work than a condition may")
        return outcome


class Projection:
    def __init__(self, text: str) -> None:
        self.text = text
        try:
            self._tree = parse(text)
            _check_functions(self._tree)
            self._found = without_constants(self._tree)
            self._has_constants = self._found != self._tree
        except (JMESPathError, RecursionError) as error:
            problem = str(error).splitlines()[0].rstrip(":")
            raise ValueError(
                f'not valid JMESPath: {problem}. A name with `-` or Chinese needs "double quotes".'
            ) from None

    def of(self, data: Any, *, must_find: bool = False) -> Any:
        try:
            selected = ExactInterpreter(data).run(self._tree)
            if must_find and self._finds_nothing(data, selected):
                raise EvaluationError(f"`{self.text}` finds nothing in it")
            return selected
        except TooMuchWork as error:
            raise EvaluationError(f"`{shorten(self.text)}` {error}") from None
        except (JMESPathError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
            # The library's message quotes the data, which may be long or private.
            raise EvaluationError(f"`{self.text}` failed with {type(error).__name__}") from None

    @cached_property
    def constants(self) -> list[str]:
        """The texts and numbers that it spells out."""
        nodes = [self._tree]
        for node in nodes:
            nodes += [each for each in node["children"] if isinstance(each, dict)]
        return [as_text(each["value"]) for each in nodes if each["type"] == "literal"]

    def found_in(self, data: Any) -> Any:
        """Like `of`, but an answer of another form is an error, not a row of nulls."""
        return self.of(data, must_find=True)

    def _finds_nothing(self, data: Any, selected: Any) -> bool:
        found = ExactInterpreter(data).run(self._found) if self._has_constants else selected
        return finds_nothing(self._found, data, found)


condition = lru_cache(maxsize=4096)(Condition)
projection = lru_cache(maxsize=4096)(Projection)
# Apart, so that callers neither push out the cards' expressions nor hold much memory.
_callers_projection = lru_cache(maxsize=128)(Projection)


def selection(text: str) -> Projection:
    """A caller's `select`. Raises the `ReachError` that refuses the request."""
    try:
        if len(text) > MAX_SELECT_CHARACTERS:
            raise ValueError(f"longer than {MAX_SELECT_CHARACTERS:,} characters")
        return _callers_projection(text)
    except ValueError as error:
        message = f"`select` is refused: {shorten(str(error), 400).rstrip('.')}. Nothing was sent."
        raise ReachError(Reason.INVALID_REQUEST, message) from None


@cache
def _environment(variables: tuple[str, ...]) -> cel.Env:
    # The library converts a datetime only for a variable that is declared as a timestamp.
    types = {name: cel.Type.TIMESTAMP if name == "now" else cel.Type.DYN for name in variables}
    extensions = [ext_strings.ExtStrings(), code_comparison.extension(), cel_limits.extension()]
    return cel.NewEnv(variables=types, extensions=extensions)


def _check_functions(node: Any, parent: str = "") -> None:
    """JMESPath itself notices an unknown function only when it runs."""
    if not isinstance(node, dict):
        return
    if node["type"] == "function_expression" and not hasattr(Functions, f"_func_{node['value']}"):
        raise ValueError(f"JMESPath has no function {node['value']}()")
    if node["type"] == "expref" and parent != "function_expression":
        raise ValueError("in JMESPath, `&` belongs only before a function's argument")
    for child in node["children"]:
        _check_functions(child, node["type"])
