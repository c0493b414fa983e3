"""Tools that are Reach's own, and of no card. A class holds one tool's arguments, and its
docstring is the description that models read."""

from inspect import cleandoc
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from agent_reach.errors import ReachError, Reason
from agent_reach.tools.definitions import SELECT_SCHEMA, Format, Offer, define
from agent_reach.v1 import router_pb2

READ_RESULT = "read_result"
Select = Annotated[str, Meta(description=SELECT_SCHEMA["description"])]


class ReadResult(msgspec.Struct, forbid_unknown_fields=True):
    """Read on in a result that has `more`, or select from all of it. It calls no provider."""

    handle: str
    select: Select = ""
    offset: Annotated[
        int,
        Meta(ge=0, le=2**31 - 1, description="Items of a list, or characters of a text, to skip."),
    ] = 0


A = TypeVar("A", bound=msgspec.Struct)


def define_generic(
    name: str, kind: type[msgspec.Struct], form: Format, effect: str = "read"
) -> router_pb2.Tool:
    schema = msgspec.json.schema(kind)["$defs"][kind.__name__]
    del schema["title"], schema["description"]
    description = cleandoc(kind.__doc__ or "").replace("\n", " ")
    title = name.replace("_", " ").capitalize()
    return define(Offer(name, description, effect, schema, title=title), form)


def read_arguments(tool: str, given: dict[str, Any], kind: type[A]) -> A:
    """Models write null for what they mean to leave out, and numbers as text."""
    try:
        stated = {name: each for name, each in given.items() if each is not None}
        return msgspec.convert(stated, kind, strict=False)
    except msgspec.ValidationError as error:
        raise ReachError(Reason.INVALID_ARGUMENTS, f"{tool}: {error}. Nothing was sent.") from None
