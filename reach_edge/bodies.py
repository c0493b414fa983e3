"""The bodies of `POST /v1/find` and `POST /v1/run`."""

from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta

from agent_reach import jsontext
from agent_reach.errors import ReachError, Reason, shorten
from agent_reach.limits import SMALL_ARGUMENT_BYTES


class FindRequest(msgspec.Struct, forbid_unknown_fields=True):
    intent: Annotated[str, Meta(description="In English or Chinese, of any length.")]
    env: Annotated[str, Meta(description="Needed if the caller can reach several.")] = ""
    limit: Annotated[int, Meta(ge=1, le=50, description="How many candidates.")] = 5
    known: Annotated[
        list[str] | None,
        Meta(description="Arguments that the agent has. One that needs others is not usable."),
    ] = None
    explain: Annotated[bool, Meta(description="Give the parts of each score.")] = False
    whole_task: Annotated[
        bool, Meta(description="Also serve each step, and add the reads that supply ids.")
    ] = False


class RunRequest(msgspec.Struct, forbid_unknown_fields=True):
    code: Annotated[
        str, Meta(description="Python, in which `await call(name, arguments)` gives a call's data.")
    ]
    reads_only: Annotated[bool, Meta(description="Refuse each call that is not a read.")] = False


B = TypeVar("B", FindRequest, RunRequest)


def read_request(body: bytes, kind: type[B]) -> B:
    try:
        if len(body) > SMALL_ARGUMENT_BYTES:
            raise ValueError("it is over 1 MiB")
        return msgspec.convert(jsontext.decode(body), kind)
    except (ValueError, msgspec.ValidationError) as error:
        required, *optional = kind.__struct_fields__
        raise ReachError(
            Reason.INVALID_REQUEST,
            f"The body cannot be read: {shorten(str(error), 200)}. "
            f"""Send {{"{required}": "..."}}; optional fields are {", ".join(optional)}.""",
        ) from None
