"""The one gate that callers' calls pass before any work is done for them.

Calls start in groups that the event loop can serve without falling behind (`pacing.py`). The rest
wait their turn, and one that has waited too long for its deadline is shed (`fair_queue.py`).
Writes queue apart, since they also wait for room in the ledger, which must not hold up reads.

Without load, a call only counts down what is left of the current group.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, process_time

from agent_reach.errors import ReachError, Reason
from agent_reach.results import Result
from executor_svc.admission.fair_queue import FairQueue, longest_wait
from executor_svc.admission.pacing import SMALLEST_GROUP, WINDOW, Pace, Saturation, Tick
from executor_svc.admission.refusals import Refusals
from executor_svc.context import Call, RunCall
from reach_core.access.scopes import choose_scope
from reach_core.catalog.card import Card
from reach_core.catalog.mirror import Mirror
from reach_core.catalog.records import DEFAULT_WORKSPACE
from reach_core.executor_api import Disconnected

# The memory for each of the two queues, and for shed calls whose refusal is delayed.
_QUEUE_BYTES, _DELAYED_BYTES = 96 * 1024 * 1024, 144 * 1024 * 1024
# What a waiting call holds besides its arguments.
_REQUEST_BYTES, _BATCHED_BYTES = 10 * 1024, 4 * 1024
# Enough steps for large transactions. More would only wait in the ledger.
_LEDGER_BACKLOG = 128
_TICK = 0.001
# A queued call is dropped if its caller hangs up. Watching for that adds a tenth to a read's cost,
# so a read that can wait at most these seconds is not watched. A write always is.
_UNWATCHED_WAIT = 0.25
_DEADLINE_WITHOUT_CARD = 10.0
_SHED = (
    "Reach has more calls than it can serve in time. This call was not sent. "
    "Repeat it later, with the same key if it has one."
)
_HUNG_UP = ReachError(Reason.CANCELLED, "The caller hung up.")

# Its result is the refusal, or None when the call may start.
_Turn = asyncio.Future[ReachError | None]
_Held = tuple[Call, _Turn]


class Gate:
    def __init__(self, mirror: Mirror, ledger_backlog: Callable[[], int]) -> None:
        # By workspace. One is there from the start, so that their metric is too.
        self.refusals = defaultdict(Refusals, {DEFAULT_WORKSPACE: Refusals()})
        self._mirror = mirror
        self._ledger_backlog = ledger_backlog
        self._saturation, self._pace = Saturation(), Pace()
        # Most calls that are held start at the next tick, so these are not yet sorted into queues.
        self._arrived: list[_Held] = []
        self._reads: FairQueue[_Held] = FairQueue(_QUEUE_BYTES)
        self._writes: FairQueue[_Held] = FairQueue(_QUEUE_BYTES)
        self._room = self._pace.group
        self._under_way = self._by_grpc = self._delayed_bytes = 0
        # The writes started at the last two ticks, which have yet to reach the ledger.
        self._last_writes = 0, 0
        self._is_holding = False

    @property
    def queued(self) -> int:
        return len(self._arrived) + len(self._reads) + len(self._writes)

    async def run(self, call: Call, pipeline: RunCall, *, by_grpc: bool = False) -> Result:
        if self._is_holding or self._closes(may_group=by_grpc and not call.batch):
            turn: _Turn = asyncio.get_running_loop().create_future()
            self._arrived.append((call, turn))
            self._by_grpc += by_grpc
            if refusal := await turn:
                return call.refused(refusal)
        self._under_way += 1
        try:
            return await pipeline(call)
        finally:
            self._under_way -= 1

    def _closes(self, *, may_group: bool) -> bool:
        if may_group and self._saturation.is_on(monotonic(), self._under_way):
            self._hold(WINDOW)
        elif self._room:
            self._room -= 1
        else:
            self._hold(0)
        return self._is_holding

    def _hold(self, seconds: float) -> None:
        self._is_holding = True
        loop = asyncio.get_running_loop()
        loop.call_later(seconds, self._tick, monotonic() + seconds, seconds, process_time())

    def _tick(self, due: float, seconds: float, cpu_before: float) -> None:
        now, held, by_grpc = monotonic(), self.queued, self._by_grpc
        arrived, self._arrived, self._by_grpc = self._arrived, [], 0
        self._saturation.gathered(by_grpc, now)
        lag = now - due
        was_idle = lag < seconds and process_time() - cpu_before < (seconds + lag) / 2
        room = self._pace.starts(now, Tick(lag, was_idle, len(arrived), by_grpc), self._under_way)
        room_for_writes = _LEDGER_BACKLOG - self._ledger_backlog() - sum(self._last_writes)
        self._last_writes = self._last_writes[1], 0
        if len(arrived) == held <= min(room, room_for_writes):
            for _, turn in arrived:
                _end(turn, None)
            room -= held
        else:
            for each in arrived:
                self._enqueue(each)
            room = self._serve(room, room_for_writes, now)
        if self.queued:
            self._hold(_TICK)
        else:
            self._is_holding, self._room = False, min(room, max(room_for_writes, SMALLEST_GROUP))

    def _serve(self, room: int, room_for_writes: int, now: float) -> int:
        """Returns the room that is left."""
        reads, writes = self._reads, self._writes
        for queue in (reads, writes):
            for call, turn in (*queue.take_overdue(now), *queue.take_excess()):
                if not turn.done():
                    self._shed(call, turn, now)
        started_reads = started_writes = 0
        while started_reads + started_writes < room:
            may_write = writes and started_writes < room_for_writes
            if may_write and (started_writes < started_reads or not reads):
                started_writes += _end(writes.take()[1], None)
            elif reads:
                started_reads += _end(reads.take()[1], None)
            else:
                break
        self._last_writes = self._last_writes[0], started_writes
        return room - started_reads - started_writes

    def _shed(self, call: Call, turn: _Turn, now: float) -> None:
        delay, retry_after = self.refusals[call.caller.workspace].next(now)
        refusal, size = ReachError(Reason.OVERLOADED, _SHED, retry_after=retry_after), _size(call)
        if (left := call.invocation.transport_timeout) is not None:
            delay = min(delay, call.started + left / 2 - now)
        if delay <= 0 or self._delayed_bytes + size > _DELAYED_BYTES:
            turn.set_result(refusal)
            return

        def refuse() -> None:
            self._delayed_bytes -= size
            _end(turn, refusal)

        self._delayed_bytes += size
        asyncio.get_running_loop().call_later(delay, refuse)

    def _enqueue(self, held: _Held) -> None:
        call, turn = held
        caller, invocation, card = call.caller, call.invocation, self._card_of(call)
        allowed = card.deadline if card else _DEADLINE_WITHOUT_CARD
        # A timeout that is no time at all is the caller's mistake, and the pipeline says so.
        if invocation.timeout is not None and invocation.timeout > 0:
            allowed = min(allowed, invocation.timeout)
        is_recorded = invocation.defer or (card and (card.spec.defer or not card.is_read))
        queue = self._writes if is_recorded else self._reads
        wait = longest_wait(allowed)
        queue.add(held, caller.workspace, caller.principal, _size(call), call.started + wait)
        if invocation.disconnected and (queue is self._writes or wait > _UNWATCHED_WAIT):
            watching = asyncio.create_task(_leave_with_caller(turn, invocation.disconnected))
            turn.add_done_callback(lambda _: watching.cancel())

    def _card_of(self, call: Call) -> Card | None:
        with suppress(Exception):  # any, or the tick would end: the pipeline will meet it again
            scope = choose_scope(self._mirror.catalog, call.caller, call.invocation.env)
            if entry := scope.find(call.invocation.name, call.caller):
                return entry.card
        return None


def _size(call: Call) -> int:
    return (_BATCHED_BYTES if call.batch else _REQUEST_BYTES) + len(call.invocation.arguments)


def _end(turn: _Turn, refusal: ReachError | None) -> bool:
    """False if its caller has left."""
    if turn.done():
        return False
    turn.set_result(refusal)
    return True


async def _leave_with_caller(turn: _Turn, disconnected: Disconnected) -> None:
    await disconnected()
    _end(turn, _HUNG_UP)
