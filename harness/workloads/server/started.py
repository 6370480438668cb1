"""A server that the harness starts: its process, its readiness, its version and its log."""

import contextlib
import json
import re
import shutil
import socket
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from harness.config.secrets import Secrets
from harness.launch.guarded import Guarded
from harness.results.table import printable
from harness.workloads.server.command import HOST, ServerCommand
from harness.workloads.server.pages import NoPage, page_chunks

SERVER_LOG = "server.log"
_POLL_S, _PAGE_TIMEOUT_S, _SECONDS_BETWEEN_LINES = 0.1, 5.0, 30.0
_TAIL_BYTES, _LAST_LINES, _CAUSES, _LINE_LENGTH = 1 << 17, 8, 2, 300
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_CAUSE = re.compile(r"\w(Error|Exception): ")


class ServerFault(Exception):
    """The server cannot serve the run."""


class StartedServer:
    def __init__(self, command: ServerCommand, folder: Path) -> None:
        """`folder` is that of the run which starts it, and gets its log."""
        self.command, self.log = command, folder / SERVER_LOG
        self.version: str | None = None
        self.startup_s: float | None = None
        self.facts: dict[str, Any] = {"started_by": folder.name}
        self._process: Guarded | None = None
        with socket.create_server((HOST, 0)) as free:
            self._port = free.getsockname()[1]
        self.url = f"http://{HOST}:{self._port}"

    def start(
        self, timeout_s: float, headers: Mapping[str, str], say: Callable[[str], None], stopped: Callable[[], bool]
    ) -> None:
        """Returns once it is ready, or `stopped`. Raises ServerFault."""
        template = self.command.template
        self._spawn()
        say(f"starting {template.framework}; its log is {self.log}")
        started_s = said_s = time.monotonic()
        while not stopped():
            try:
                self._page(template.ready_path, headers)
            except NoPage as why:
                self.check(when="before it was ready", wait_s=_POLL_S)
                if (now_s := time.monotonic()) - started_s > timeout_s:
                    raise self.fault(
                        f"was not ready within infer.serve_timeout_s={timeout_s:g}: {template.ready_path} gave {why}"
                    ) from None
                if now_s - said_s > _SECONDS_BETWEEN_LINES:
                    say(f"waiting for {template.framework}, {now_s - started_s:.0f} s so far")
                    said_s = now_s
            else:
                self.startup_s, self.version = time.monotonic() - started_s, self._version(headers)
                say(f"{template.framework} is ready after {self.startup_s:.1f} s")
                return

    def ending(self, wait_s: float = 0.0) -> str | None:
        return self._process.ending(wait_s) if self._process else "never started"

    def check(self, when: str, wait_s: float = 0.0) -> None:
        if ending := self.ending(wait_s):
            raise self.fault(f"{ending} {when}")

    def fault(self, what: str) -> ServerFault:
        return ServerFault(f"{self.command.template.framework} {what}. {self.last_words()}")

    def last_words(self) -> str:
        """A worker's exception comes long before the end, where its parent says only that it failed."""
        text = ""
        with contextlib.suppress(OSError), self.log.open("rb") as file:
            file.seek(max(self.log.stat().st_size - _TAIL_BYTES, 0))
            text = Secrets().hidden(_COLOUR.sub("", file.read(_TAIL_BYTES).decode(errors="replace")))
        lines = [printable(line.strip()[:_LINE_LENGTH]) for line in text.splitlines() if line.strip()]
        causes = list(dict.fromkeys(filter(_CAUSE.search, lines[:-_LAST_LINES])))[:_CAUSES]
        said = " | ".join([*causes, *["..."] * bool(causes), *lines[-_LAST_LINES:]])
        return f"From {SERVER_LOG}: {said}" if said else f"{SERVER_LOG} is empty."

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.stop()

    def _spawn(self) -> None:
        scratch = None
        try:
            scratch = Path(tempfile.mkdtemp(prefix="harness-server-"))
            words, environment, options = self.command.made_in(scratch, self._port)
            self.facts |= {"command": words, **({"options": options} if options else {})}
            if not shutil.which(words[0], path=environment.get("PATH")):
                raise ServerFault(
                    f"{words[0]} was not found. Install {self.command.template.framework} and put it on PATH, "
                    "or copy its template into your --config-dir and name the program there."
                )
            self._process = Guarded(words, environment, self.log, scratch)
        except OSError as error:
            raise ServerFault(f"cannot start {self.command.template.framework}: {error.strerror}.") from None
        finally:
            if scratch and not self._process:
                shutil.rmtree(scratch, ignore_errors=True)

    def _version(self, headers: Mapping[str, str]) -> str | None:
        template = self.command.template
        with contextlib.suppress(NoPage, ValueError, RecursionError, LookupError, TypeError):
            if template.version_path:
                version = json.loads(self._page(template.version_path, headers))[template.version_key]
                return printable(version[:80]) if isinstance(version, str) else None
        return None

    def _page(self, path: str, headers: Mapping[str, str]) -> bytes:
        return b"".join(page_chunks(self.url + path, headers, _PAGE_TIMEOUT_S))
