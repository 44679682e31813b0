"""Stand-ins for the two remote services, which cannot run here. Both really run what they are sent."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import create_autospec

KEY = "key-that-no-log-may-hold"
STOCK_LIMITS = {"run_timeout": 3000, "run_cpu_time": 3000, "output": 1024, "body": 100 << 10}
RAISED_LIMITS = {"run_timeout": 70_000, "run_cpu_time": 70_000, "output": 1 << 20, "body": 1 << 20}


class PistonServer(ThreadingHTTPServer):
    """POST /api/v2/execute, as Piston's docs/api-v2.md and its source describe it, with only Python installed."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Execute)
        self.url, self.lock = f"http://127.0.0.1:{self.server_port}", threading.Lock()
        self.reset()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def reset(self):
        """Each of `faults` is a status and a body that replace one reply, or None to hang up."""
        self.limits, self.faults, self.requests, self.busy, self.busiest = dict(RAISED_LIMITS), iter(()), [], 0, 0
        self.language = "python"

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Execute(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        with server.lock:
            server.requests.append(body)
            server.busy += 1
            server.busiest, fault = max(server.busiest, server.busy), next(server.faults, ())
        reply = fault if fault != () else self._refusal(body) or (200, self._execute(json.loads(body)))
        with server.lock:
            server.busy -= 1
        if reply is not None:
            content = reply[1].encode() if isinstance(reply[1], str) else json.dumps(reply[1]).encode()
            self.send_response(reply[0])
            for name, value in {"Content-Length": len(content), **(reply[2] if reply[2:] else {})}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    def _refusal(self, body):
        request, limits = json.loads(body), self.server.limits
        if self.path != "/api/v2/execute":
            return 404, {"message": "Not Found"}
        if self.headers["Authorization"] != KEY:
            return 401, {"message": f"{self.headers['Authorization']} is not a key"}
        if self.headers["Content-Type"] != "application/json":
            return 415, {"message": "requests must be of type application/json"}
        if len(body) > limits["body"]:
            return 400, {"stack": "PayloadTooLargeError: request entity too large"}
        if request["language"] != self.server.language or request["version"] not in ("*", "3.x"):
            return 400, {"message": f"{request['language']}-{request['version']} runtime is unknown"}
        for name in ("run_timeout", "run_cpu_time"):
            if request.get(name, 0) > limits[name]:
                return 400, {"message": f"{name} cannot exceed the configured limit of {limits[name]}"}
        return None

    def _execute(self, request):
        with tempfile.TemporaryDirectory() as folder:
            for file in request["files"]:
                Path(folder, file["name"]).write_text(file["content"], encoding="utf-8")
            command = [sys.executable, "-S", request["files"][0]["name"], *request.get("args", ())]
            seconds = request.get("run_timeout", self.server.limits["run_timeout"]) / 1000
            try:
                ran = subprocess.run(command, input="\n", cwd=folder, capture_output=True, text=True, timeout=seconds)
            except subprocess.TimeoutExpired:
                ran = subprocess.CompletedProcess(command, None, "", "")
        status = "TO" if ran.returncode is None else "SG" if ran.returncode < 0 else "RE" if ran.returncode else None
        status = "OL" if len(ran.stdout) > self.server.limits["output"] else status
        killed, stdout = status in ("TO", "SG", "OL"), ran.stdout[: self.server.limits["output"]]
        run = {"stdout": stdout, "stderr": ran.stderr, "output": stdout + ran.stderr, "status": status, "message": None}
        run |= {"code": None if killed else ran.returncode, "signal": "SIGKILL" if killed else None}
        return {"language": "python", "version": "3.12.0", "run": run}

    def log_message(self, *_):
        pass


class E2BService:
    """Every call is checked against the signature of the installed SDK. A machine's /root is a temporary folder."""

    def __init__(self):
        import e2b

        self.faults, self.machines, self.disk = iter(()), [], tempfile.TemporaryDirectory()
        real = e2b.Sandbox.create
        self.create = create_autospec(lambda **_: None, side_effect=lambda **keys: self._create(real, keys))

    def _create(self, real, keys):
        import inspect

        import e2b
        from e2b.sandbox_sync.commands.command import Commands
        from e2b.sandbox_sync.filesystem.filesystem import Filesystem

        named = inspect.signature(real).parameters.keys() | e2b.ApiParams.__annotations__.keys()
        assert keys.keys() <= named and keys["api_key"] == KEY and keys["allow_internet_access"] is False
        self._perhaps_fail()
        machine = create_autospec(e2b.Sandbox, instance=True)
        for name in ("set_timeout", "kill"):  # These are descriptors, whose signatures autospec does not see.
            setattr(machine, name, create_autospec(getattr(e2b.Sandbox, name)).__get__(machine))
        machine.files, machine.commands = (create_autospec(kind, instance=True) for kind in (Filesystem, Commands))
        machine.files.write_files.side_effect, machine.commands.run.side_effect = self._write, self._run
        self.machines.append(machine)
        return machine

    def _perhaps_fail(self):
        if fault := next(self.faults, None):
            raise fault

    def _write(self, files, user):
        import e2b.sandbox.filesystem.filesystem as sdk

        self._perhaps_fail()
        for entry in files:
            assert entry.keys() <= sdk.WriteEntry.__annotations__.keys()
            path = Path(self.disk.name + entry["path"])
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(entry["data"], encoding="utf-8")

    def _run(self, cmd, user, cwd, timeout):
        import e2b

        # Run by root, a job becomes another user, who may not be able to read this Python.
        python = shutil.which("python3", path=os.defpath) if os.geteuid() == 0 else sys.executable
        command = f"cd {self.disk.name}{cwd} && {cmd}".replace("python3", python, 1)
        ran = subprocess.run(["bash", "-c", command], capture_output=True, text=True, timeout=timeout)
        result = {"stdout": ran.stdout, "stderr": ran.stderr, "exit_code": ran.returncode, "error": None}
        if ran.returncode:
            raise e2b.CommandExitException(**result)
        return e2b.CommandResult(**result)
