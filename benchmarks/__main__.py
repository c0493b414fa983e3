"""Runs the benchmarks, each on servers of its own."""

import argparse
import json
import signal
import sys
from collections.abc import Callable

from agent_reach import ReachError
from benchmarks import (
    calls,
    detection,
    features,
    growth,
    guard,
    neighbours,
    outages,
    overload,
    probing,
    programs,
    propagation,
    replicas,
    routing,
    scale,
    sizing,
    soak,
    tokens,
)
from benchmarks.machine import describe_hardware
from benchmarks.report import Report, show
from benchmarks.rig import BenchmarkError, Rig, open_rig

BENCHMARKS: dict[str, Callable[[Rig], Report]] = {
    "calls": calls.run,
    "programs": programs.run,
    "guard": guard.run,
    "propagation": propagation.run,
    "probing": probing.run,
    "routing": routing.run,
    "replicas": replicas.run,
    "features": features.run,
    "scale": scale.run,
    "growth": growth.run,
    "overload": overload.run,
    "sizing": sizing.run,
    "neighbours": neighbours.run,
    "outages": outages.run,
    "tokens": tokens.run,
    "detection": detection.run,
    "soak": soak.run,
}
# Only when named, with a length of its own.
_LONG = {"soak"}


def parse_options() -> argparse.Namespace:
    names = ", ".join(BENCHMARKS)
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{names} (default: all but soak)")
    parser.add_argument(
        "--seconds", type=float, default=2, metavar="N", help="load on each server in a round (2)"
    )
    parser.add_argument("--rounds", type=int, default=7, metavar="N", help="rounds of load (7)")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in BENCHMARKS]:
        parser.error(f"no benchmark is named {unknown[0]}; choose from {names}")
    if not (0 < options.seconds <= 600 and options.rounds >= 1):
        parser.error("--seconds must be above 0 and at most 600, and --rounds at least 1")
    return options


def main() -> None:
    options = parse_options()
    # Unwind on SIGTERM as on Ctrl-C, so that the servers are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    reports = {}
    try:
        for name in options.names or [each for each in BENCHMARKS if each not in _LONG]:
            with open_rig(options.seconds, options.rounds) as rig:
                reports[name] = BENCHMARKS[name](rig)
            if not options.json:
                show(name, reports[name])
    except (BenchmarkError, ReachError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    hardware = describe_hardware()
    if options.json:
        documents = {name: report.document() for name, report in reports.items()}
        print(json.dumps({"hardware": hardware, "benchmarks": documents}, indent=2))
    else:
        print(hardware)


if __name__ == "__main__":
    main()
