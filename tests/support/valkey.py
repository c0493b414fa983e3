"""A scratch Valkey on loopback."""

import socket
import subprocess
from contextlib import suppress

from reach_stack.programs import find_program
from tests.support.stacks import free_port
from tests.support.waiting import eventually


class Valkey:
    def __init__(self, folder):
        self.port = free_port()
        self._folder = folder

    async def start(self):
        program = await find_program("valkey-server")
        command = [program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen(command, cwd=self._folder, stdout=subprocess.DEVNULL)
        await eventually(self._listens)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _listens(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
