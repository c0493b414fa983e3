"""The first stage: whether a call may be made, and where it can go."""

from collections.abc import Callable
from dataclasses import replace
from time import monotonic, time
from typing import Any

from agent_reach.errors import ReachError, Reason
from agent_reach.reasons import meaning_of
from agent_reach.resources.policy import Ruling
from agent_reach.results import Outcome, Result
from executor_svc.admission.requests import read_request
from executor_svc.answers.detecting import ON_THE_LOOP_BYTES, DetectionThreads, undetected
from executor_svc.call.confirming import read_confirmation
from executor_svc.context import Call, Mode
from executor_svc.credentials.accounts import Accounts
from executor_svc.ledger.large_arguments import GIVEN, LargeArguments
from reach_core import uploads
from reach_core.access.decision import Decision, Facts, Request, decide, usable_alternatives
from reach_core.access.identity import caller_of
from reach_core.access.rpcs import require
from reach_core.access.scopes import choose_scope
from reach_core.catalog.caller import Caller
from reach_core.catalog.card import LONGEST_DEADLINE
from reach_core.catalog.mirror import Mirror
from reach_core.catalog.model import Entry, Scope
from reach_core.catalog.programs import READING_CARD, WRITING_CARD, ProgramMode, read_code
from reach_core.dialogue import Round
from reach_core.masking.sensitive import inherited_by
from reach_core.serving.handlers import public_error


class Admission:
    """`check_room` refuses a principal of a workspace that has too many programs waiting."""

    def __init__(
        self,
        mirror: Mirror,
        kept: LargeArguments,
        accounts: Accounts,
        threads: DetectionThreads,
        check_room: Callable[[str, str], None],
    ) -> None:
        self._threads = threads
        self._check_room = check_room
        self._accounts = accounts
        self._mirror = mirror
        self._kept = kept

    def admit(self, call: Call) -> Decision | ReachError:
        """The decision, or the refusal. It fills `call` in as far as it gets."""
        try:
            return self._decide(call)
        except Exception as error:  # any, or one call's fault would hide the results of its batch
            return public_error(error)
        finally:
            if call.detecting:
                call.undetected = undetected(call.detecting, call.arguments)

    async def admit_large(self, call: Call) -> Decision | ReachError:
        """The same for an upload, which first waits for room, and is then read on a thread."""
        invocation, workspace = call.invocation, call.caller.workspace
        limits = (invocation.timeout, invocation.transport_timeout)
        patience = min([uploads.LONGEST_WAIT, *(each / 2 for each in limits if each and each > 0)])
        asked = monotonic()
        try:
            with uploads.IN_MEMORY.counting(workspace) as add:
                if not uploads.has_room():
                    add(len(invocation.arguments))
                await uploads.take_room(workspace, call.large, patience)
            if call.given is None and not invocation.arguments:
                invocation.arguments = await self._kept.load(call.id, GIVEN)
        except ReachError as refusal:
            return refusal
        if limits == (None, None):  # the card's deadline is for the call, not for this wait
            call.started += monotonic() - asked
        admitted = await self.admit_aside(call)
        invocation.arguments = b""  # `call.given` has them now
        return admitted

    async def admit_aside(self, call: Call) -> Decision | ReachError:
        """The same, on a thread if it may take long."""
        size = call.large or len(call.invocation.arguments)
        if size > ON_THE_LOOP_BYTES and self._is_searched(call):
            return await self._threads.run(call.caller.workspace, size, self.admit, call)
        return await uploads.work(call.large, self.admit, call)

    def _is_searched(self, call: Call) -> bool:
        """By workspace and name alone: a parked call has no rights until it is admitted."""
        catalog, workspace = self._mirror.catalog, call.caller.workspace
        name = call.invocation.name.partition("@")[0]
        scopes = catalog.scopes.get(workspace, {}).values()
        return any(rule.detector for scope in scopes for rule in catalog.rules(scope, name))

    async def with_accounts(self, call: Call, decision: Decision) -> Decision | ReachError:
        """Refuses a call whose person has yet to connect, before it is parked, counted or paid."""
        card, judgement = decision.card, decision.judgement
        may_wait = bool(card.flow or (judgement and not judgement.is_plain))
        strict = call.mode is Mode.DRY or (call.mode is Mode.DIRECT and may_wait)
        try:
            call.accounts = await self._accounts.check(
                decision.scope, call.caller, card, strict=strict
            )
        except Exception as error:
            return public_error(error)
        return decision

    def advised(self, call: Call, decision: Decision, result: Result) -> Result:
        """The failure of a provider, with what its caller can do instead."""
        error = result.error
        if error and not meaning_of(error.reason).is_refusal and call.mode is not Mode.DRY:
            error.fallback_message = decision.card.spec.fallback_message
            if result.outcome is Outcome.FAILED:  # after UNKNOWN, another could apply it twice
                catalog, facts = self._mirror.catalog, Facts(self._mirror.silence())
                error.alternatives = usable_alternatives(catalog, call.caller, decision.card, facts)
        return result

    def _decide(self, call: Call) -> Decision:
        invocation, catalog = call.invocation, self._mirror.catalog
        if call.mode is Mode.RESUMED:  # with the rights that its caller has by now
            token = call.caller.subject_token  # of a program's caller, who is still there
            call.caller = caller_of(catalog, call.caller.origin, time(), parked=True)
            call.caller = replace(call.caller, subject_token=token) if token else call.caller
            require(call.caller, "Invoke")
        caller = call.caller
        if (given := call.given) is None:
            given = call.given = read_request(invocation)
        scope = choose_scope(catalog, caller, invocation.env)
        if invocation.program:
            return self._decide_program(call, scope, given)
        entry = scope.find(invocation.name, caller)
        call.env, call.card, call.arguments = scope.env, entry.card if entry else None, given
        if call.card and (call.card.flow or call.card.requires):
            call.sensitive |= inherited_by(scope, call.card)
        if invocation.idempotency_key:
            call.key = call.scoped("key", invocation.idempotency_key)
        request = Request(invocation.name, scope.env, given, call.depth)
        if entry and (rules := catalog.rules(scope, entry.name)):
            call.detecting = [e for e in rules if e.detector and e.spec.then is not Ruling.WARN]
        facts = Facts(self._mirror.silence(), time(), None, call.guard_facts)
        decision = decide(catalog, caller, request, facts)
        if call.of_program is ProgramMode.READS:
            _require_read(decision, caller)
        card = call.card = decision.card
        call.version, call.arguments = card.spec.version, decision.arguments
        call.warnings = list(decision.notes)
        if card.spec.defer and invocation.defer is None and card.is_tool and _can_follow(call):
            invocation.defer = card.spec.defer
        allowed = card.deadline if invocation.timeout is None else invocation.timeout
        call.deadline = call.started + min(card.deadline, allowed)
        if dialogue := invocation.dialogue:
            if dialogue.to_confirm:
                read_confirmation(call, dialogue)
            if dialogue.round:
                _continue_round(decision, dialogue.round)
        if call.mode is Mode.VERIFYING:
            call.deadline = call.started + allowed  # the write's claim sets the time, not this card
            _narrow_to_verify(decision)
        return decision

    def _decide_program(self, call: Call, scope: Scope, given: dict[str, Any]) -> Decision:
        """Anyone who may call may run one. Each of its calls is admitted by itself."""
        invocation, caller = call.invocation, call.caller
        card = READING_CARD if invocation.program is ProgramMode.READS else WRITING_CARD
        call.env, call.card, call.arguments = scope.env, card, given
        if invocation.idempotency_key:
            call.key = call.scoped("key", invocation.idempotency_key)
        call.arguments = {"code": read_code(given["code"])}
        self._check_room(caller.workspace, caller.principal)
        allowed = card.deadline if invocation.timeout is None else invocation.timeout
        call.deadline = call.started + min(LONGEST_DEADLINE, allowed)
        return Decision(scope, Entry(card.name, 1, card), card, call.arguments, [], [], None, None)


def _can_follow(call: Call) -> bool:
    """Whether its caller can come back for the result. Reach's own calls need theirs now."""
    dialogue = call.invocation.dialogue
    # A parked call starts again, without a stream's reader or the answers to a server's questions.
    if call.emit or (dialogue and dialogue.round):
        return False
    return call.mode in (Mode.DIRECT, Mode.DRY) and not (call.depth or call.of_program)


def _require_read(decision: Decision, caller: Caller) -> None:
    """During a rollout any version may take the call, so each must be a read."""
    if not all(each.is_read for each in decision.entry.cards if caller.may_call(each)):
        raise ReachError(
            Reason.PERMISSION_DENIED,
            f"{decision.card.name} changes data, and this program may only read. Nothing was sent.",
        )


def _continue_round(decision: Decision, earlier: Round) -> None:
    """The state and the answers are for the server that asked, and for no other."""
    decision.routes = [each for each in decision.routes if each[0].id == earlier.entrypoint]
    if not (decision.routes or decision.blocked):
        raise ReachError(Reason.UNAVAILABLE, "The server that asked has left the catalogue.")


def _narrow_to_verify(decision: Decision) -> None:
    # Only the first entrypoint: a replica may lag, or be another system altogether.
    decision.routes = [each for each in decision.routes if not each[0].endpoint.position]
    # Reach's own read is not one of the calls that a policy counts.
    if decision.judgement:
        decision.judgement = replace(decision.judgement, counting=())
    is_plain = not decision.judgement or decision.judgement.is_plain
    is_simple_read = decision.card.is_read and not decision.card.flow
    if not (is_simple_read and decision.routes and is_plain):
        raise ReachError(Reason.UNAVAILABLE, f"{decision.card.name} cannot verify a write now.")
