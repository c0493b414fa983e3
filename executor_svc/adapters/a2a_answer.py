"""What an agent's reply means. Free of I/O."""

from collections.abc import Sequence
from typing import Any, TypeVar

from a2a.types import Part, SendMessageResponse, Task, TaskState
from a2a.utils import errors
from a2a.utils.proto_utils import parse_lenient
from google.protobuf.json_format import MessageToDict, ParseError

from agent_reach.errors import Reason
from agent_reach.results import Delivery
from executor_svc.adapters.base import Answer
from executor_svc.adapters.connections import Failed

Reply = TypeVar("Reply", SendMessageResponse, Task)

UNDER_WAY = (TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING)
# The errors that a server gives before any work. After any other, work may have been done.
_BEFORE_WORK = {
    errors.JSON_RPC_ERROR_CODE_MAP[error]: reason
    for error, reason in (
        (errors.InvalidParamsError, Reason.REJECTED),
        (errors.ContentTypeNotSupportedError, Reason.REJECTED),
        (errors.JSONParseError, Reason.UPSTREAM_ERROR),
        (errors.InvalidRequestError, Reason.UPSTREAM_ERROR),
        (errors.MethodNotFoundError, Reason.UPSTREAM_ERROR),
        (errors.ExtensionSupportRequiredError, Reason.UPSTREAM_ERROR),
        (errors.VersionNotSupportedError, Reason.UPSTREAM_ERROR),
    )
}
_UNFINISHED = {
    TaskState.TASK_STATE_FAILED: (Reason.UPSTREAM_ERROR, "The agent failed at the task"),
    TaskState.TASK_STATE_CANCELED: (Reason.UPSTREAM_ERROR, "The agent cancelled the task"),
    TaskState.TASK_STATE_INPUT_REQUIRED: (Reason.REJECTED, "The agent needs a fuller message"),
    TaskState.TASK_STATE_AUTH_REQUIRED: (Reason.REJECTED, "The agent needs a further login"),
}


def in_doubt(message: str, reason: str = Reason.UPSTREAM_ERROR, words: Any = None) -> Answer:
    return Answer(Delivery.ANSWERED, reason, message, data=words or None, in_doubt=True)


def read_reply(answer: Answer, reply: Reply) -> Reply:
    """Raises `Failed` unless the HTTP answer holds a JSON-RPC result of that type."""
    if answer.reason:
        raise Failed(answer)
    match answer.data:
        case {"error": {"code": int(code)} as error}:
            reason = _BEFORE_WORK.get(code, Reason.UPSTREAM_ERROR)
            failure = in_doubt(f"The agent answered with error {code}", reason, error)
            failure.in_doubt = code not in _BEFORE_WORK
            raise Failed(failure)
        case {"result": dict(result)}:
            try:
                return parse_lenient(result, reply)
            except (ParseError, ValueError):
                pass
    cause = answer.unreadable or "it is not A2A 1.0"
    failure = in_doubt(f"The agent's answer cannot be read: {cause}")
    failure.retryable = answer.retryable
    raise Failed(failure)


def answer_of_task(task: Task) -> Answer:
    state, said = task.status.state, task.status.message.parts
    if state == TaskState.TASK_STATE_COMPLETED:
        return answer_of_parts([part for each in task.artifacts for part in each.parts] or said)
    if state == TaskState.TASK_STATE_REJECTED:
        message = "The agent declined the task as out of its scope, so look for another"
        answer = in_doubt(message, Reason.OUT_OF_SCOPE, _text(said))
        answer.in_doubt = bool(task.artifacts)
        return answer
    unknown = Reason.UPSTREAM_ERROR, "The agent's answer holds no task in a state of A2A 1.0"
    reason, message = _UNFINISHED.get(state, unknown)
    return in_doubt(message, reason, _text(said))


def answer_of_parts(parts: Sequence[Part]) -> Answer:
    data = {
        "text": _text(parts),
        "data": [MessageToDict(part.data) for part in parts if part.HasField("data")],
        "files": [MessageToDict(part) for part in parts if part.url or part.raw],
    }
    return Answer(Delivery.ANSWERED, data=data)


def _text(parts: Sequence[Part]) -> str:
    return "\n".join(part.text for part in parts if part.text)
