"""Does what a page's blocks say, in an empty folder. A block is named by words that it holds."""

import ast
import asyncio
import json
import os
import re
import shlex
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from agent_reach.files import parse_file
from reach_cli.main import run
from tests.manual.pages import block_with, prose
from tests.support.children import run_child
from tests.support.stacks import _LOGGED
from tests.support.waiting import eventually

# What a test must replace, since it would reach a server that is not the test's own.
_FOREIGN = re.compile(
    r"(?<!xmlns='http)://(?!127\.0\.0\.1:)|0\.0\.0\.0"
    r"|:(2379|4318|747[01]|8443|900[01]|11434|50051)\b"
)
_PLAIN_COMMAND = re.compile(r"reach [^|&$`\\<~]*")
_BASH = ("bash", "-e", "-o", "pipefail", "-c")


class Reader:
    def __init__(self, capfd):
        self.page = None
        self.taken = []
        # From the hosts, ports, paths and placeholders in print to the test's own.
        self.swaps = {}
        self._capfd = capfd
        self._terminals = []

    def text(self, words):
        self.taken.append(block_with(self.page, words))
        return self._swapped(self.taken[-1])

    def inline(self, words):
        """The first code span in the prose that has `words`."""
        spans = re.findall(r"`([^`]+)`", prose(self.page))
        return self._swapped(next(each for each in spans if words in each))

    def json(self, words):
        return json.loads(self.text(words))

    def yaml(self, words):
        return [each.value for each in parse_file(self.save("block.yaml", self.text(words)))]

    def save(self, name, content):
        file = Path(name).absolute()
        file.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content)
        file.write_text(text, encoding="utf-8")
        return file

    async def apply(self, words):
        self.save("block.yaml", self.text(words))
        await self.type("reach apply block.yaml")

    async def sh(self, words, status=0):
        return await self.type(self.text(words), status)

    async def type(self, script, status=0):
        """Returns stdout. The last command must exit with `status`, and the others with 0."""
        lines = script.strip().splitlines()
        if not all(map(_PLAIN_COMMAND.fullmatch, lines)):
            done = await run_child(*_BASH, script)
            assert done.returncode == status, f"{script}\n{done.stdout}{done.stderr}"
            return done.stdout
        printed = [await self._reach(line, 0) for line in lines[:-1]]
        return "".join([*printed, await self._reach(lines[-1], status)])

    async def python(self, words, **names):
        """Runs it with `names` defined, and returns its variables."""
        code = compile(self.text(words), self.page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if awaitable := await asyncio.to_thread(eval, code, names):
            await awaitable
        return names

    async def terminal(self, script, until=""):
        """Leaves `script` running, and returns what it has printed once that has `until`."""
        log = Path(f"terminal-{len(self._terminals)}.log")
        with log.open("wb") as file:
            process = subprocess.Popen(
                [*_BASH, script], stdout=file, stderr=file, start_new_session=True
            )
        self._terminals.append(process)

        def printed():
            ended, text = process.poll() is not None, log.read_text(errors="replace")
            assert until in text or not ended, text
            return until in text

        await eventually(printed, 120)
        return log.read_text(errors="replace")

    async def interrupt(self):
        """Ctrl-C in the newest terminal that is still busy."""
        *_, process = (each for each in self._terminals if each.poll() is None)
        os.killpg(process.pid, signal.SIGINT)
        await eventually(lambda: process.poll() is not None, 60)

    def close(self):
        for process in self._terminals:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _swapped(self, text):
        if self.swaps:
            printed = "|".join(map(re.escape, sorted(self.swaps, key=len, reverse=True)))
            text = re.sub(printed, lambda found: str(self.swaps[found[0]]), text)
        assert not _FOREIGN.search(text), f"Swap the address in: {text}"
        return text

    async def _reach(self, line, status):
        """In this process, which saves starting Python. Keeps what it said in `stderr`."""
        _, *words = shlex.split(line, comments=True)
        file = None
        if words[-2:-1] == [">"]:
            *words, _, file = words
        self._capfd.readouterr()
        code = await asyncio.to_thread(run, words)
        out, self.stderr = self._capfd.readouterr()
        out = "".join(each for each in out.splitlines(True) if not _LOGGED(each))
        assert code == status, f"{line}\n{out}{self.stderr}"
        if file:
            self.save(file, out)
        return "" if file else out
