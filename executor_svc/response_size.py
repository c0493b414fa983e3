"""Keeping a gRPC response within what its client takes. Past that, the client would get nothing."""

from collections.abc import Awaitable, Callable

from google.protobuf.message import Message

from agent_reach import results
from agent_reach.call_warnings import CallWarning, WarningKind
from agent_reach.v1.call_pb2 import Result
from agent_reach.v1.executor_pb2 import InvokeBatchResponse

# gRPC's default limit, less room for the warnings that are added here.
_USUAL = 4 * 1024 * 1024 - 64 * 1024
_LARGE = 64 * 1024 * 1024
# Kept back in a batch for each call that has not ended, and for a handle that is on its way.
_FOR_AN_OUTCOME, _FOR_A_HANDLE = 4096, 400

# Gives the result with a handle, or with a last warning that says why it has none.
Keep = Callable[[], Awaitable[results.Result]]


def room_for(*, large: bool) -> int:
    return _LARGE if large else _USUAL


async def fit(response: Message, result: Result, keep: Keep | None, *, large: bool) -> None:
    """Leave out what does not fit, say so, and give a handle for it."""
    if (excess := response.ByteSize() - room_for(large=large)) > 0:
        advice = "its handle has them" if keep else "GetCall gives a handle for them"
        advice += "" if large else ". `large_response` makes room"
        _shorten(result, result.ByteSize() - excess, advice)
        if keep:
            _add_handle(result, await keep())


class BatchResponse:
    """Holds every outcome. Answers get the room that is left, in the order in which they come."""

    def __init__(self, calls: int, *, large: bool) -> None:
        self.response = InvokeBatchResponse(results=[Result()] * calls)
        self._room = room_for(large=large) - calls * _FOR_AN_OUTCOME

    async def put(self, position: int, result: results.Result, keep: Keep) -> None:
        if not self._place(position, result):
            _add_handle(self.response.results[position], await keep())

    def _place(self, position: int, result: results.Result) -> bool:
        """Whether all of it fits."""
        self._room += _FOR_AN_OUTCOME
        # Apart from the response, since a message never frees what it once held.
        result.fill(message := Result())
        if not (fits := (size := message.ByteSize()) <= self._room):
            _shorten(message, self._room - _FOR_A_HANDLE, "its handle has them")
            size = message.ByteSize() + _FOR_A_HANDLE
        self._room -= size
        self.response.results[position].CopyFrom(message)
        return fits


def _shorten(result: Result, room: int, advice: str) -> None:
    if result.content:
        size = sum(part.ByteSize() for part in result.content)
        result.ClearField("content")
        _warn(result, f"{size:,} bytes of content", advice)
    if result.ByteSize() > room and (size := len(result.data.encode())) > len("null"):
        result.data = "null"
        if result.HasField("more"):
            result.more.ClearField("offset")
        _warn(result, f"{size:,} bytes of data", advice)
    if result.ByteSize() > room:
        result.ClearField("headers")
        result.ClearField("attempts")
        del result.warnings[:-2]
        if result.HasField("error"):
            del result.error.violations[1:]
        _warn(result, "some details", "a call by itself gets them")


def _add_handle(message: Result, kept: results.Result) -> None:
    if not kept.more:
        message.warnings.append(kept.warnings[-1])
    elif not message.HasField("more"):
        kept.more.fill(message.more)


def _warn(result: Result, what: str, advice: str) -> None:
    said = f"{what} do not fit in this gRPC response; {advice}."
    result.warnings.append(str(CallWarning(said, WarningKind.CUT)))
