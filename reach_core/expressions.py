"""CEL for conditions and JMESPath for projections. Compiling either raises ValueError."""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import jmespath
from cel_expr_python import cel
from cel_expr_python.ext import ext_strings
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions

from agent_reach.errors import shorten


class EvaluationError(Exception):
    """An expression could not be evaluated on this data."""


class Condition:
    def __init__(self, text: str, variables: tuple[str, ...]) -> None:
        self.text = text
        try:
            self._program = _environment(variables).compile(text)
        except RuntimeError as error:
            problem = str(error).splitlines()[0].partition("<input>:")[2].partition(" (in cont")[0]
            raise ValueError(
                f"not valid CEL at {problem}. It can use: {', '.join(variables)}."
            ) from None
        if self._program.return_type() not in (cel.Type.BOOL, cel.Type.DYN):
            raise ValueError("must be true or false, like `x > 0`")

    def holds(self, variables: Mapping[str, Any]) -> bool:
        try:
            outcome = self._program.eval(data=variables).value()
        except (RuntimeError, ValueError, TypeError) as error:
            outcome = error
        # The library returns an error as a value, and that value is truthy.
        if not isinstance(outcome, bool):
            raise EvaluationError(shorten(str(outcome)))
        return outcome


class Projection:
    def __init__(self, text: str) -> None:
        self.text = text
        try:
            self._program = jmespath.compile(text)
            _check_functions(self._program.parsed)
        except (JMESPathError, RecursionError) as error:
            problem = str(error).splitlines()[0].rstrip(":")
            raise ValueError(
                f'not valid JMESPath: {problem}. A name with `-` or Chinese needs "double quotes".'
            ) from None

    def of(self, data: Any) -> Any:
        try:
            return self._program.search(data)
        except (JMESPathError, TypeError, ValueError, OverflowError) as error:
            # The library's message quotes the data, which may be long or private.
            raise EvaluationError(f"`{self.text}` failed with {type(error).__name__}") from None


condition = lru_cache(maxsize=4096)(Condition)
projection = lru_cache(maxsize=4096)(Projection)


@cache
def _environment(variables: tuple[str, ...]) -> cel.Env:
    # The library converts a datetime only for a variable that is declared as a timestamp.
    types = {name: cel.Type.TIMESTAMP if name == "now" else cel.Type.DYN for name in variables}
    return cel.NewEnv(variables=types, extensions=[ext_strings.ExtStrings()])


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
