"""Policies on results. They run before an answer is cached, recorded or given to anyone."""

import re
from functools import partial
from time import time
from typing import Any

from msgspec import UNSET

from agent_reach.call_warnings import CallWarning
from agent_reach.content import (
    ANSWER_URI,
    Part,
    base64_of,
    binary_field,
    fields_of,
    restored,
    text_of,
    whole_data,
)
from agent_reach.errors import ReachError
from agent_reach.jsontext import as_text
from agent_reach.results import Delivery, Outcome, Result
from executor_svc.answers.cutting import size_of
from executor_svc.answers.detecting import ON_THE_LOOP_BYTES, DetectionThreads
from executor_svc.answers.limits import within_size
from executor_svc.context import Call, RunCall
from executor_svc.guard.asking import ask_guards
from executor_svc.results.views import weight_of
from executor_svc.results.wholes import is_file_data, value_of
from reach_core.access.decision import Decision
from reach_core.catalog.policies import variables_of
from reach_core.guard.verdicts import Verdict, verdict_on
from reach_core.hidden_fields import HiddenFields
from reach_core.serving.handlers import public_error

_WITHHELD = "The provider's words are withheld."


class Screen:
    def __init__(self, threads: DetectionThreads) -> None:
        self._threads = threads

    async def result(self, call: Call, decision: Decision, result: Result, run: RunCall) -> Result:
        """Never raises. If a policy denies it or fails, a read fails and a write has no answer."""
        if not (call.denial or result.ok or decision.card.flow or _was_answered(result)):
            return result
        try:
            if call.denial:  # of an item that it streamed
                raise call.denial
            await self._screen(call, decision, result, run)
        except Exception as error:
            return _withheld(call, decision, result, public_error(error))
        return result

    def items(self, call: Call, decision: Decision, run: RunCall) -> None:
        """Has each item of a stream screened too. After one that is denied, none is sent."""
        emit = call.emit
        assert emit is not None

        async def screened(data: Any, max_bytes: int) -> None:
            item = Result(Outcome.OK, data)
            try:
                if call.denial is None:
                    await self._screen(call, decision, item, run, is_item=True)
                    await emit(item.data, max_bytes)
            except Exception as error:
                call.denial = public_error(error)
            if len(call.warnings) < 20:
                call.warnings += [each for each in item.warnings if each not in call.warnings]

        call.emit = screened

    async def _screen(
        self, call: Call, decision: Decision, result: Result, run: RunCall, *, is_item: bool = False
    ) -> None:
        size = max([weight_of(result.content), *(e.answer.size or 0 for e in call.exchanges)])
        if size <= ON_THE_LOOP_BYTES:  # not every kind of provider measures a small answer
            size = size_of(result.data)
        work = partial(self._threads.run, call.caller.workspace, size)
        said = await work(_said, result)
        # A stream's own result has no data: its items had it.
        has_data = result.ok and (is_item or not call.emitted)
        answers = {}
        if (asking := [e for e in decision.screens if e.spec.ask]) and (has_data or result.error):
            about = {"result": said["data"], "text": await work(_text, said)}
            answers = await ask_guards(asking, call, decision, about, run)
        variables = variables_of(call.caller, decision.card, decision.arguments, time())
        verdict = await work(verdict_on, decision.screens, variables, said, answers, has_data)
        if verdict.redactions:
            await work(_redact, call, decision, result, said, verdict, is_item)
        result.warnings = [*result.warnings, *verdict.warnings]
        call.answer_warnings += [] if is_item else map(CallWarning, verdict.warnings)


def _was_answered(result: Result) -> bool:
    return any(each.delivery is Delivery.ANSWERED for each in result.attempts)


def _said(result: Result) -> dict[str, Any]:
    """All of a result that may be the provider's words, whole, and without its files' bytes."""
    data = whole_data(result.data, result.content) if result.content else result.data
    return {
        "data": None if is_file_data(data) and result.content else data,
        "content": [_without_bytes(each) for each in restored(result.content)],
        "headers": result.headers,
        "etag": result.etag,
        "warnings": result.warnings,
        "message": result.error.message if result.error else "",
        "attempts": [each.message for each in result.attempts],
        "mcp": result.mcp or None,
    }


def _without_bytes(part: Part) -> Part:
    return part if base64_of(part) is None else _with_bytes(part, "")


def _with_bytes(part: Part, encoded: str) -> Part:
    fields = fields_of(part) | {binary_field(part): encoded}
    return fields if fields_of(part) is part else part | {"resource": fields}


def _text(said: dict[str, Any]) -> str:
    """What a guard judges."""
    whole = Result(Outcome.OK, said["data"], content=said["content"], mcp=said["mcp"] or UNSET)
    value, other = value_of(whole)
    texts = ("" if value is None else as_text(value), other, said["message"])
    return "\n\n".join(filter(None, texts))


def _redact(
    call: Call,
    decision: Decision,
    result: Result,
    said: dict[str, Any],
    verdict: Verdict,
    is_item: bool,
) -> None:
    shown, originals = dict(said), restored(result.content)
    files = iter([encoded for each in originals if (encoded := base64_of(each)) is not None])
    is_mcp_result = result.ok and any(
        e.mcp and not e.mcp.tool for e in decision.card.spec.entrypoints
    )
    for rule in verdict.redactions:
        if hidden := rule.hidden_in_mcp_result if is_mcp_result else rule.hidden:
            _hide(hidden, shown, call.answer_warnings)
            if is_mcp_result:  # its content only repeats its files
                shown["content"] = []
        if rule.detector:
            in_data = rule.find(shown["data"]) if shown["content"] and result.mcp is UNSET else {}
            if in_data and sum(in_data.values()) > sum(rule.find(shown["content"]).values()):
                # The text spells one in a way that only its parser reads, as XML can.
                shown["content"] = [e for e in shown["content"] if base64_of(e) is not None]
            shown = rule.detector.redact(shown)[0]
    content = [e if base64_of(e) is None else _with_bytes(e, next(files)) for e in shown["content"]]
    if _has_text_twice(originals) and content != originals:
        content = [each for each in content if base64_of(each) is None]
    data = shown["data"]
    if said["data"] is None and is_file_data(result.data):
        # Such as YAML, which `data` holds in Base64 and `content` as text.
        is_text = content and base64_of(content[0]) is None
        data = fields_of(content[0]).get("text") if is_text else result.data
    result.data, result.content = data, content
    if not is_item:
        result.data, result.content = within_size(decision.card.answers, data, content, [])
    result.headers, result.warnings = shown["headers"], shown["warnings"]
    result.etag, result.mcp = shown["etag"], shown["mcp"] if result.mcp else result.mcp
    if result.error:
        result.error.message = shown["message"]
    for attempt, message in zip(result.attempts, shown["attempts"], strict=True):
        attempt.message = message
    call.logs_answers = False
    # The cache keeps these beside the data, so only those that passed unchanged stay.
    call.answer_warnings = [e for e in call.answer_warnings if str(e) in result.warnings]


def _hide(hidden: HiddenFields, shown: dict[str, Any], about_data: list[CallWarning]) -> None:
    # A warning about such a field may quote a value that is too short to be masked.
    about_hidden = [e for e in map(str, about_data) if hidden.covers(re.sub(r"[ .:]", "/", e))]
    shown["warnings"] = [each for each in shown["warnings"] if each not in about_hidden]
    shown["mcp"] = shown["mcp"] and {k: v for k, v in shown["mcp"].items() if k != "_meta"}
    words = ("warnings", "message", "attempts", "mcp")
    _, *masked = hidden.in_error([shown["data"], *(shown[each] for each in words)])
    shown.update(zip(words, masked, strict=True))
    binary = [each for each in shown["content"] if base64_of(each) is not None]
    texts = [each for each in shown["content"] if base64_of(each) is None]
    shown["data"], texts = hidden.in_answer(shown["data"], texts)
    shown["content"], shown["headers"] = texts + binary, hidden.without(shown["headers"])


def _has_text_twice(content: list[Part]) -> bool:
    """A text file that is not UTF-8 also comes as its bytes."""
    match content:
        case [text, file]:
            return text_of(text) is not None and fields_of(file).get("uri") == ANSWER_URI
    return False


def _withheld(call: Call, decision: Decision, result: Result, refusal: ReachError) -> Result:
    """Its outcome and reason stay, but for a read that was OK: they say what became of a write."""
    call.logs_answers, call.answer_warnings = False, []
    for attempt in result.attempts:
        attempt.message = attempt.message and _WITHHELD
    own = list(decision.notes)
    if result.ok and decision.card.is_read:
        call.warnings = own
        return call.refused(refusal)
    result.data, result.content, result.headers, result.as_of = None, [], {}, ""
    result.etag = ""
    result.warnings, result.mcp = [*own, f"The answer is withheld. {refusal.message}"], UNSET
    if result.error:
        result.error.message = _WITHHELD
    return result
