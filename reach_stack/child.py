"""The server of `agent_reach.LocalReach`.

It prints one line of JSON when it is ready, and stops when stdin has input or closes.
"""

import argparse
import json
import os
import shutil
import signal
import sys
import threading


def _stop_with_the_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _serve() -> None:
    # Before gRPC loads, as in the CLI.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from agent_reach.errors import ReachError
    from reach_stack.run import run
    from reach_stack.settings import StackSettings
    from reach_stack.stack import Stack

    # Nobody reads the pipe after the first line, so other output goes to the log.
    to_parent = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def announce(stack: Stack) -> None:
        ready = {"grpc": stack.grpc, "http": stack.http, "admin_key": stack.admin_key}
        os.write(to_parent, json.dumps(ready).encode() + b"\n")

    try:
        run(StackSettings(), announce)
    except ReachError as error:
        sys.exit(error.message)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--temporary", help="a folder to remove, even if the parent was killed")
    temporary = parser.parse_args().temporary
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # until `run` takes it over
    threading.Thread(target=_stop_with_the_parent, daemon=True).start()
    try:
        _serve()
    finally:
        if temporary:
            shutil.rmtree(temporary, ignore_errors=True)


if __name__ == "__main__":
    main()
