"""One attempt: credential, send, and what the answer amounts to. Calls and probes both use it."""

import time
from collections.abc import Mapping
from typing import Any

from agent_reach import jsontext
from agent_reach.errors import ReachError, Reason, shorten
from agent_reach.results import Delivery
from executor_svc.adapters.base import Adapter, Answer, Outbound
from executor_svc.delivery.credentials import Credentials
from executor_svc.delivery.masking import mask_secrets
from reach_core.catalog.mirror import Mirror
from reach_core.catalog.model import Scope

_MESSAGE_FIELDS = ("message", "error_description", "detail", "msg", "errmsg", "error", "title")


class Sender:
    def __init__(self, adapters: Mapping[str, Adapter], mirror: Mirror) -> None:
        self._mirror = mirror
        self._adapters = adapters
        self._credentials = Credentials()

    async def send(self, scope: Scope, outbound: Outbound, *, ping: bool = False) -> Answer:
        target = outbound.target
        if target.endpoint.spec.credential:
            try:
                outbound.auth = await self._credentials.auth(scope, target, time.monotonic())
            except ReachError as error:
                return Answer(Delivery.NOT_SENT, error.reason, error.message.rstrip("."))
        adapter = self._adapters[target.endpoint.transport]
        answer = await (adapter.ping(outbound) if ping else adapter.send(outbound))
        if outbound.auth.secrets:
            answer.data = mask_secrets(answer.data, outbound.auth.secrets)
        if answer.reason == Reason.CREDENTIAL_FAILED:
            self._credentials.refused(scope, target)
            name = target.endpoint.spec.credential
            answer.message += (
                f" to Credential {name!r}" if name else ", and the card names no credential"
            )
        if answer.reason and answer.data is not None:
            answer.message += f": {shorten(_words_of(answer.data), 500)}"
        return answer


def _words_of(data: Any) -> str:
    """What the provider says is wrong."""
    if isinstance(data, str):
        return " ".join(data[:2000].split())
    if isinstance(data, dict):
        for field in _MESSAGE_FIELDS:
            if data.get(field) and isinstance(data[field], str | dict):
                return _words_of(data[field])
    return jsontext.encode(data).decode()
