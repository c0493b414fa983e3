"""The items of a streamed answer pass the checks that a whole answer does."""

from time import time
from typing import Any

from agent_reach.call_warnings import CallWarning
from agent_reach.results import Delivery
from executor_svc.answers.shaping import MAX_STREAM_WARNINGS, read_answer
from executor_svc.context import Call
from reach_core.providers.adapter import Answer, Outbound
from reach_core.providers.masking import mask_answer


class ItemCheck:
    """Receives one attempt's items, checks each, and passes it to the caller."""

    def __init__(self, call: Call, outbound: Outbound) -> None:
        self._call, self._outbound = call, outbound
        self._fault: Answer | None = None
        self._warnings: dict[CallWarning, None] = {}
        self._as_of = ""
        outbound.sink = self._take

    def conclude(self, answer: Answer) -> None:
        if self._fault:
            answer.reason, answer.message = self._fault.reason, self._fault.message
            # Earlier items show that the provider had begun the work.
            answer.in_doubt = self._fault.in_doubt or self._call.emitted > 0
        answer.warnings += tuple(self._warnings)
        answer.as_of = answer.as_of or self._as_of

    async def _take(self, data: Any) -> bool:
        item = Answer(Delivery.ANSWERED, data=data)
        if secrets := self._outbound.auth.secrets:
            mask_answer(item, secrets)
        rules = self._outbound.target.endpoint.answers
        shaped = read_answer(rules, item, time(), is_item=True)
        if shaped is None or self._call.emit is None:
            self._fault = item
            return False
        if len(self._warnings) < MAX_STREAM_WARNINGS:
            self._warnings |= dict.fromkeys(shaped.warnings)
        self._as_of = min(self._as_of or shaped.as_of, shaped.as_of)
        self._call.emitted += 1
        await self._call.emit(shaped.data, rules.max_bytes)
        return True
