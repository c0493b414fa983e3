"""Common mistakes in programs, and what to write instead. Free of I/O."""

import ast
import re

# For Monty's errors that do not say what to do.
_ADVICE = {
    "gather() does not yet support": "Catch the error in an `async def` around each call.",
    "module 'asyncio' has no attribute": "Use `asyncio.gather`; Reach limits and times the calls.",
    "'coroutine' object": "Await it first, as in `(await call(...))[key]`.",
    "call() got an unexpected keyword": "Pass a dict: `await call(name, {key: value})`.",
}
# Monty hands such objects over as their `repr`, which nothing tells from other text.
_REPR = re.compile(
    rb'"(dict_(?:keys|values|items)\(\[|range\(-?\d+, |<(?:coroutine|map|filter) object)'
)


def advised(error: str) -> str:
    advice = next((said for sign, said in _ADVICE.items() if sign in error[:100]), "")
    return f"{error.removesuffix('.')}. {advice}" if advice else error


def doubts_about(data: bytes) -> list[str]:
    if not (found := _REPR.search(data)):
        return []
    return [f"The data holds `{found[1].decode()}…` as text. It may lack `list(...)` or `await`."]


def unreturned(code: str, data: bytes) -> list[str]:
    last = code.rstrip().rpartition("\n")[2]
    if data == b"null" and (assigned := re.match(r"(\w{1,60})\s*=(?!=)", last)):
        return [
            f"It ends with an assignment, so has no data. End with `{assigned[1]}` to get that."
        ]
    return []


def never_awaited(code: str) -> tuple[str, int] | None:
    """An error and its line. Monty skips such a function in silence, and the run would be OK."""
    if "async" not in code:
        return None
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # Monty says what is wrong
        return None
    nodes = list(ast.walk(tree))
    names = {each.name for each in nodes if isinstance(each, ast.AsyncFunctionDef)}
    names -= {each.name for each in nodes if isinstance(each, ast.FunctionDef)}
    for node in nodes:
        match node:
            case ast.Expr(ast.Call(ast.Name(name))) if name in names:
                return f"Nothing awaits this. Write `await {name}(...)`.", node.lineno
    match tree.body:
        case [*_, ast.AsyncFunctionDef(name) as last]:
            return f"Nothing runs this function. End with `await {name}(...)`.", last.lineno
    return None
