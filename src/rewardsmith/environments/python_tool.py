"""The built-in `python` tool: an interpreter in the sandbox, which keeps its state through one episode."""

import threading
from collections.abc import Mapping
from typing import Any

from rewardsmith.cores import core_share
from rewardsmith.environments.calls import ToolError
from rewardsmith.environments.options import ToolOptions
from rewardsmith.environments.tools import check_argument_names, sandbox_of
from rewardsmith.episodes import ToolSpec
from rewardsmith.errors import InputError, Unavailable
from rewardsmith.sandbox.jobs import MB, Limits, SandboxError, WorkerLostError
from rewardsmith.sandbox.session import Reply, Session

_CODE = {"type": "string", "description": "The code to run."}
_FUNCTION = {
    "name": "python",
    "description": "Run Python code, and return what it prints. Variables are kept between calls.",
    "parameters": {"type": "object", "properties": {"code": _CODE}, "required": ["code"]},
}
_BREACHES = {
    "memory": "ran out of memory",
    "output": "printed too much",
    "scratch": "wrote too much to its files",
    "processes": "started too many processes",
}
_STATE_IS_LOST = "The interpreter was restarted, and its variables are gone."
# Calls that sleep should overlap, and calls that compute should still end in good time.
_RUNNING = threading.Semaphore(16 * core_share())


class PythonTool:
    spec = ToolSpec({"type": "function", "function": _FUNCTION}, fence="python")
    has_state = True

    def __init__(self, options: ToolOptions, timeout_s: float, row: Mapping[str, Any]) -> None:
        """The code never sees the row, which holds the gold."""
        self.options = options
        self.limits = Limits(timeout_s, options.memory_mb * MB, output=4 * MB, scratch=16 * MB, per_request=True)
        self._session: Session | None = None
        self._history: list[str] = []
        """The code that the session has run."""

    def run(self, arguments: Mapping[str, Any]) -> str:
        check_argument_names(self.spec, arguments)
        with _RUNNING:
            try:
                reply = self._run_despite_a_lost_worker(str(arguments["code"]))
            except (SandboxError, InputError) as error:
                self.close()
                raise Unavailable(f"the python tool's sandbox failed: {error}") from None
        if reply.ending:
            self.close()
        if reply.raised:
            raise ToolError(f"{reply.output}{self._cause(reply)}".strip())
        return reply.output.rstrip() or "(no output)"

    def close(self) -> None:
        if self._session:
            self._session.close()
        self._session = None
        self._history = []

    def prepare(self) -> None:
        sandbox_of(self.options)

    def _run_despite_a_lost_worker(self, code: str) -> Reply:
        """A new worker runs the episode's code again. If it is lost too, and others work, the code is to blame."""
        try:
            return self._run(code)
        except WorkerLostError:
            history = self._history
            self.close()
        try:
            for earlier in history:
                self._run(earlier)
            return self._run(code)
        except WorkerLostError:
            self.close()
        self._run("pass")
        raise ToolError(f"The code crashed the interpreter. {_STATE_IS_LOST}")

    def _run(self, code: str) -> Reply:
        self._session = self._session or Session(sandbox_of(self.options), self.limits)
        reply = self._session.run(code)
        self._history.append(code)
        return reply

    def _cause(self, reply: Reply) -> str:
        """Say what went wrong, where no traceback does."""
        timed_out = f"The code timed out after {self.limits.cpu_s:g} s."
        if not reply.ending:
            return timed_out if reply.was_interrupted else ""
        if reply.ending.breach == "time":
            return f"{timed_out} {_STATE_IS_LOST}"
        cause = _BREACHES.get(reply.ending.breach or "", f"ended the interpreter with code {reply.ending.exit_code}")
        return f"The code {cause}. {_STATE_IS_LOST}"
