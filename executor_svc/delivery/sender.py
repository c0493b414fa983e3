"""One attempt: read the credential, send, and mask the answer. Calls and probes both use it."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from time import monotonic
from typing import Any

from agent_reach import jsontext
from agent_reach.errors import ReachError, Reason, shorten
from agent_reach.results import Delivery
from executor_svc.credentials.accounts import Accounts
from executor_svc.credentials.credentials import Credentials, credential_of, needs_end_user
from executor_svc.credentials.secret_store import SecretStore
from executor_svc.credentials.token_endpoint import Token, TokenEndpoint
from executor_svc.credentials.tokens import Tokens
from executor_svc.credentials.vault import LONGEST_WAIT
from executor_svc.delivery.adapters import Adapters, ExecutorContext
from reach_core.catalog.mirror import Mirror
from reach_core.catalog.model import Scope, Target
from reach_core.hidden_fields import HiddenFields
from reach_core.providers.adapter import Answer, Auth, Outbound
from reach_core.providers.masking import mask_answer
from reach_core.providers.network import Network
from reach_core.providers.turns import LARGE_BYTES, AnswerBudget, NoTurn, Turn
from reach_providers.shared.http_client import HttpClient

_MESSAGE_FIELDS = ("message", "error_description", "detail", "msg", "errmsg", "error", "title")
# With less time left after getting a token, a request could only leave a write in doubt.
_SHORTEST_REQUEST = 0.005
_NO_TIME_LEFT = Answer(
    Delivery.NOT_SENT,
    Reason.CREDENTIAL_FAILED,
    "Getting an access token left no time to send the call",
    retryable=True,
)

Send = Callable[[Outbound], Awaitable[Answer]]


class Sender:
    def __init__(
        self, network: Network, mirror: Mirror, secrets: SecretStore, accounts: Accounts
    ) -> None:
        self.context = ExecutorContext(network, mirror, secrets)
        self._adapters = Adapters(self.context)
        self._budget = AnswerBudget()
        self._token_client = HttpClient(network)
        self.credentials = Credentials(secrets, TokenEndpoint(self._token_client), accounts)

    def turn(self, target: Target, deadline: float) -> Turn:
        """For `Outbound.turn`. Close it once the answer is shaped."""
        return Turn(self._budget, target.workspace, target.card.is_read, deadline)

    async def close(self) -> None:
        self._budget.close()
        await self._adapters.close()
        await self._token_client.close()

    async def send(self, scope: Scope, outbound: Outbound, *, ping: bool = False) -> Answer:
        target, tokens = outbound.target, None
        name = target.endpoint.spec.credential
        if (vault := self.credentials.vault) and not vault.is_current:
            began, patience = monotonic(), min(outbound.timeout / 2, LONGEST_WAIT)
            holders = credential_of(scope, target), target.endpoint.spec.mcp
            await vault.wait_for(*holders, seconds=patience)
            outbound.timeout -= min(monotonic() - began, patience)
        try:
            adapter = self._adapters.of(target.endpoint.kind)
            if name:
                outbound.auth, tokens = self.credentials.read(scope, target, monotonic())
        except ReachError as error:
            return Answer(Delivery.NOT_SENT, error.reason, error.message.rstrip("."))
        send = adapter.ping if ping else adapter.send
        try:
            if outbound.caller and name in scope.personal:
                answer = await self._as_person(send, scope, outbound)
            elif tokens and _takes_token(tokens, outbound, ping=ping):
                expects_401 = outbound.caller is None and needs_end_user(scope, target)
                answer = await _with_token(send, outbound, tokens, renew=not expects_401)
            else:
                answer = await send(outbound)
            size = answer.measured() if answer.size is None else answer.size
            if size > LARGE_BYTES:  # it takes its turn here at the latest, and keeps it for shaping
                await outbound.work(size, _mask, answer, outbound.auth.secrets)
            elif outbound.auth.secrets:
                mask_answer(answer, outbound.auth.secrets)
            if answer.reason and (hidden := target.endpoint.answers.hidden):
                await outbound.work(size, _hide_in_error, answer, hidden)
        except NoTurn:
            message = "The provider answered, but other large answers left no time to read this one"
            return Answer(Delivery.ANSWERED, Reason.OVERLOADED, message, retry_after=1.0)
        if answer.reason == Reason.CREDENTIAL_FAILED and answer.delivery is not Delivery.NOT_SENT:
            self.credentials.refused(scope, target)
            answer.message += (
                f" to Credential {name!r}" if name else ", and the card names no credential"
            )
        if answer.reason and answer.data is not None:
            # The whole body of an error could hold fields that the card's `select` hides.
            words = _error_text(answer.data, whole=not target.endpoint.answers.select)
            answer.message += f": {shorten(words, 500)}" if words else ""
        return answer

    async def _as_person(self, send: Send, scope: Scope, outbound: Outbound) -> Answer:
        """A 401 means that nothing was applied, so even a write may go again with a newer token."""
        assert outbound.caller is not None
        binding = scope.personal[outbound.target.endpoint.spec.credential or ""]
        person, deadline = outbound.caller.person, monotonic() + outbound.timeout
        auth, answer = None, Answer(Delivery.NOT_SENT)

        async def renew(refused: Auth, timeout: float) -> Auth | None:
            try:
                newer = await self.credentials.personal(scope, binding, person, timeout, refused)
            except ReachError:
                return None
            outbound.auth = replace(newer, secrets=newer.secrets + outbound.auth.secrets)
            return outbound.auth

        # After its own refresh, only another call's can give it a further token.
        for may_refresh in (True, True, False):
            try:
                auth = await self.credentials.personal(
                    scope, binding, person, deadline - monotonic(), auth, may_refresh=may_refresh
                )
            except ReachError as error:
                return _without_token(answer, error)
            if (left := deadline - monotonic()) < _SHORTEST_REQUEST:
                return replace(_NO_TIME_LEFT)
            outbound.auth = replace(auth, secrets=auth.secrets + outbound.auth.secrets)
            answer = await send(replace(outbound, timeout=left, renew=renew))
            if not _refuses_token(answer):
                break
            outbound.before_waiting()
        if auth and not answer.reason:
            await self.credentials.accepted(auth)
        return answer


def _refuses_token(answer: Answer) -> bool:
    is_answered = answer.delivery is not Delivery.NOT_SENT and not answer.in_doubt
    return answer.reason == Reason.CREDENTIAL_FAILED and is_answered


def _without_token(last: Answer, error: ReachError) -> Answer:
    """`last` is the provider's refusal of the token before, if one was sent."""
    message, wait = error.message.rstrip("."), error.retry_after
    if error.url:
        return replace(last, reason=error.reason, message=message, url=error.url)
    # Not UNAVAILABLE, even for Reach's own database: that would count against the provider.
    reason = error.reason if error.reason == Reason.EGRESS_DENIED else Reason.CREDENTIAL_FAILED
    return Answer(Delivery.NOT_SENT, reason, message, retryable=bool(wait), retry_after=wait)


def _mask(answer: Answer, secrets: tuple[str, ...]) -> None:
    if secrets:
        mask_answer(answer, secrets)


def _hide_in_error(answer: Answer, hidden: HiddenFields) -> None:
    """A success is left whole until its checks have seen it."""
    said = [answer.data, answer.details]
    _, answer.content = hidden.in_answer(said, answer.content)
    answer.data, answer.details, answer.message = hidden.in_error([*said, answer.message])


def _takes_token(tokens: Tokens, outbound: Outbound, *, ping: bool) -> bool:
    if ping and not outbound.target.endpoint.plan.ping_logs_in:
        return False
    return outbound.caller is not None or not tokens.client.spec.exchange


async def _with_token(send: Send, outbound: Outbound, tokens: Tokens, *, renew: bool) -> Answer:
    """Token requests and both sendings share the attempt's timeout."""
    deadline = monotonic() + outbound.timeout

    async def send_with(token: Token) -> Answer:
        if (left := deadline - monotonic()) < _SHORTEST_REQUEST:
            return replace(_NO_TIME_LEFT)
        auth = outbound.auth
        outbound.auth = replace(
            auth,
            headers={**auth.headers, "authorization": f"Bearer {token.value}"},
            secrets=token.secrets + auth.secrets,
        )
        return await send(replace(outbound, timeout=left))

    first = await tokens.get(outbound, outbound.timeout)
    if isinstance(first, Answer):
        return first
    answer = await send_with(first)
    if not (renew and _refuses_token(answer)):
        return answer
    outbound.before_waiting()
    # A 401 means that nothing was applied, so even a write may go once more.
    second = await tokens.get(outbound, deadline - monotonic(), refused=first)
    if isinstance(second, Answer):
        message = f"{answer.message}, and the token was not renewed. {second.message}"
        return replace(second, message=message, retryable=False)
    return await send_with(second)


def _error_text(data: Any, *, whole: bool) -> str:
    """What the provider says is wrong."""
    if isinstance(data, str):
        return " ".join(data[:2000].split())
    if isinstance(data, list) and not whole:
        return " ".join(_error_text(each, whole=False) for each in data[:5]).strip()
    if isinstance(data, dict):
        for field in _MESSAGE_FIELDS:
            if data.get(field) and isinstance(data[field], str | dict):
                return _error_text(data[field], whole=whole)
    return jsontext.encode(data).decode() if whole else ""
