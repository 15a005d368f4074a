"""Runs a command, under a tool or not, so that it gets each signal once and its end is known exactly."""

import json
import os
import resource
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, NoReturn

from . import shim

START_SECONDS = 60
FINISH_SECONDS = 1800


class NeverStarted(Exception):
    """The command has not run, and now cannot."""


def original_environment() -> dict[str, str]:
    """As this process got it: Python itself may have added LC_CTYPE since."""
    entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    return {name: value for name, equals, value in (entry.partition("=") for entry in entries) if name and equals}


def _inherited_files() -> list[int]:
    found = []
    for number in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            found += [number] * os.get_inheritable(number)
    return found[:240]


class Supervisor:
    """Make it first: from then on signals wait, so that none is lost before the command starts."""

    def __init__(self, command: list[str]) -> None:
        self.command = command
        self.blocked = [int(number) for number in signal.pthread_sigmask(signal.SIG_BLOCK, shim.RELAYED)]
        self.ignored = [n for n in shim.RELAYED - {signal.SIGXFSZ} if signal.getsignal(n) == signal.SIG_IGN]
        self.files = _inherited_files()
        self.started = False

    def become(self, environment: dict[str, str]) -> NoReturn:
        shim.become(self.command, environment, self.ignored, self.blocked)
        raise AssertionError

    def run(
        self,
        folder: Path,
        environment: dict[str, str],
        restore: dict[str, str | None],
        tool: list[str],
        log: IO[bytes] | None,
    ) -> int:
        """Gives the command's exit code, or minus its signal. Its environment is the tool's, with `restore`."""
        handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        address = f"/proc/{os.getpid()}/fd/{handle}/shim"  # A socket's path must be short.
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            try:
                listener.bind(address)
                listener.listen(1)
                # The tool inherits our blocked signals, so USR1 cannot kill it, and it forwards none a second time.
                process = subprocess.Popen(
                    [*tool, sys.executable, "-I", "-S", shim.__file__, address],
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[number for number in self.files if number > 2],
                    start_new_session=bool(tool),
                )
            except OSError as error:
                raise NeverStarted(f"could not be started ({error.strerror})") from None
            try:
                connection = self._await_shim(listener, process)
            finally:
                os.unlink(address)
                os.close(handle)
        with connection:
            self.started = True
            self._send_orders(connection, {"LC_CTYPE": environment.get("LC_CTYPE"), **restore})
            code = self._relay(connection)
        try:
            process.wait(FINISH_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
        return code

    @staticmethod
    def _await_shim(listener: socket.socket, process: "subprocess.Popen[bytes]") -> socket.socket:
        deadline = time.monotonic() + START_SECONDS
        while not select.select([listener], [], [], 0.05)[0]:
            if process.poll() is not None:
                raise NeverStarted(f"exited with {process.returncode} before it ran the command")
            if time.monotonic() > deadline:
                process.kill()
                raise NeverStarted(f"did not run the command within {START_SECONDS} s")
        return listener.accept()[0]

    def _send_orders(self, connection: socket.socket, restore: dict[str, str | None]) -> None:
        with tempfile.TemporaryFile("w+") as command:
            json.dump(self.command, command)
            command.seek(0)
            orders = {
                "files": self.files,
                "restore": restore,
                "ignored": self.ignored,
                "blocked": self.blocked,
                "preloaded": os.environ.get("LD_PRELOAD", ""),
            }
            socket.send_fds(connection, [json.dumps(orders).encode()], [*self.files, command.fileno()])

    @staticmethod
    def _relay(connection: socket.socket) -> int:
        signals = shim.catch(shim.RELAYED)
        while True:
            ready, _, _ = select.select([signals, connection.fileno()], [], [])
            with suppress(ConnectionError):
                if connection.fileno() in ready:
                    return int(connection.recv(32) or -signal.SIGKILL)
                for number in os.read(signals, 256):
                    connection.send(bytes([number]))


def end_like(code: int) -> NoReturn:
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        os.kill(os.getpid(), -code)
    os._exit(code if code >= 0 else 128 - code)
