"""The cost of calls that a program makes, beside the same calls in a batch."""

import time
from collections.abc import Callable
from statistics import median

from agent_reach import Client
from benchmarks import stock
from benchmarks.machine import tree_usage
from benchmarks.reach import start_reach
from benchmarks.report import Column, Report
from benchmarks.rig import BenchmarkError, Rig, progress

_CALLS = 100
_COLUMNS = [
    Column("name", ""),
    Column("cpu_ms", "CPU ms", "{:.1f}"),
    Column("of_batch", "of the\nbatch's", "{:.2f}×"),
    Column("p50_ms", "p50 ms", "{:.1f}"),
]
_TOGETHER = "rows = await asyncio.gather(*[{call} for n in range({count})])"
_IN_TURN = "rows = [await {call} for n in range({count})]"


def run(rig: Rig) -> Report:
    provider = stock.start_provider(rig)
    reach = start_reach(rig, "up")
    key = reach.admit_agent(provider.card(), provider.write_card())
    rows = []
    with Client(reach.grpc, key) as agent:

        def measure(way: Callable[[], int], calls: int) -> tuple[float, float]:
            """Milliseconds of CPU and of waiting, for each time that it is done."""
            served, before = provider.served(), tree_usage(reach.pid).cpu_seconds
            waits, give_up = list[float](), time.perf_counter() + rig.seconds
            while (began := time.perf_counter()) < give_up:
                if way() != calls * stock.ANSWER["stock"]:  # type: ignore[operator]
                    raise BenchmarkError("An answer was wrong.")
                waits.append(time.perf_counter() - began)
            cpu = tree_usage(reach.pid).cpu_seconds - before
            if provider.served() - served != calls * len(waits):
                raise BenchmarkError("The provider did not get every call.")
            return cpu * 1000 / len(waits), median(waits) * 1000

        for what, name in (("reads", stock.NAME), ("writes", stock.WRITE_NAME)):
            ways = _ways(agent, name, what)
            samples: dict[str, list[tuple[float, float]]] = {each: [] for each in ways}
            for number in range(rig.rounds + 1):  # the first warms up
                progress(f"{what}: round {number} of {rig.rounds}")
                for each in reversed(ways) if number % 2 else ways:
                    samples[each].append(measure(*ways[each]))
            batch = next(iter(samples.values()))[1:]
            for each, (_, *own) in samples.items():
                pairs = zip(own, batch, strict=True)
                rows.append(
                    {
                        "name": each,
                        "cpu_ms": median(cpu for cpu, _ in own),
                        "of_batch": median(ours[0] / its[0] for ours, its in pairs),
                        "p50_ms": median(wait for _, wait in own),
                    }
                )
    method = (
        f"One caller on the SDK. Medians of {rig.rounds} interleaved rounds of {rig.seconds:g} s. "
        "CPU is that of `reach up`'s whole process tree, with the sandbox, on one core."
    )
    return Report(method, _COLUMNS, rows, [])


def _ways(agent: Client, name: str, what: str) -> dict[str, tuple[Callable[[], int], int]]:
    """Each gives the sum of the stock in its answers, and makes so many calls."""
    is_write = name == stock.WRITE_NAME
    calls = [(name, stock.ARGUMENTS | ({"shelf": n} if is_write else {})) for n in range(_CALLS)]
    shelf = ', "shelf": n' if is_write else ""
    call = f"call({name!r}, {{**{stock.ARGUMENTS}{shelf}}})"

    def program(form: str, count: int) -> tuple[Callable[[], int], int]:
        code = form.format(call=call, count=count) + '\nsum(row["stock"] for row in rows)'
        return lambda: agent.run(code).data, count

    return {
        f"A batch of {_CALLS} {what}": (
            lambda: sum(each.data["stock"] for each in agent.batch(calls)),
            _CALLS,
        ),
        f"A program of {_CALLS} {what}, together": program(_TOGETHER, _CALLS),
        f"A program of {_CALLS} {what}, in turn": program(_IN_TURN, _CALLS),
        f"{_CALLS} single {what}, in turn": (
            lambda: sum(agent.call(*each).data["stock"] for each in calls),
            _CALLS,
        ),
        f"A program of one of the {what}": program(_IN_TURN, 1),
    }
