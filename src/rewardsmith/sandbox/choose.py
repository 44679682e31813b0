"""Open the sandbox that a recipe asks for, or the first local back end that passes a self-test.

Each back end is tried, because a version number does not tell what a cluster's kernel and policies allow.
"""

import logging
import socket
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Literal

from rewardsmith.errors import InputError
from rewardsmith.sandbox.bubblewrap import Bubblewrap, BubblewrapOnHostNetwork
from rewardsmith.sandbox.jobs import MB, Job, Limits, Sandbox, SandboxError
from rewardsmith.sandbox.landlock import Landlock
from rewardsmith.sandbox.local import LocalSandbox
from rewardsmith.sandbox.unsafe import Unsafe

log = logging.getLogger(__name__)

LocalChoice = Literal["auto", "bubblewrap", "landlock", "unsafe"]
Choice = Literal[LocalChoice, "piston", "e2b"]

_ISOLATING = (Bubblewrap, BubblewrapOnHostNetwork, Landlock)
_REMEDIES = {
    "bubblewrap": "It needs user namespaces, and `apt install bubblewrap libseccomp2`, or without root "
    "`conda install -c conda-forge bubblewrap libseccomp`.",
    "landlock": "It needs Linux 5.13 with Landlock switched on, and libseccomp.",
}
_PROBE = b"""
import os, socket, sys, time

def start_processes():
    for _ in range(8):
        if os.fork() == 0:
            time.sleep(5)
            os._exit(0)

canary = sys.argv[1]
forbidden = {
    "read a private file": lambda: open(canary).read(),
    "write outside its folder": lambda: open(canary + ".new", "w"),
    "open a socket": socket.socket,
    "exceed its process limit": start_processes,
}
for action, attempt in forbidden.items():
    try:
        attempt()
    except OSError:
        continue
    sys.exit("a program could " + action)
"""
_KNOWN_GOOD = b"""
import decimal, numpy, threading

open("note", "w").close()
threading.Thread(target=lambda: print(decimal.Decimal(input()) * 3)).start()
"""


@cache
def open_sandbox(choice: Choice) -> Sandbox:
    """Return this process's sandbox for a choice. Raise InputError, with a remedy, if it does not work here."""
    if choice in ("piston", "e2b"):
        return _open_remote(choice)
    if sys.platform != "linux":
        raise InputError("programs can be run only on Linux.")
    if choice == "unsafe":
        log.warning("sandbox: unsafe. The model's programs can do all that you can on %s.", socket.gethostname())
        return LocalSandbox(Unsafe)
    faults: dict[str, str] = {}
    for isolation in _ISOLATING:
        if choice not in ("auto", isolation.name):
            continue
        sandbox = LocalSandbox(isolation)
        try:
            self_test(sandbox)
        except SandboxError as error:
            faults[isolation.name] = str(error)
            sandbox.close()
            continue
        passed_over = "".join(f" ({name}: {fault})" for name, fault in faults.items() if name != sandbox.name)
        log.info("The sandbox on %s is %s%s.", socket.gethostname(), sandbox.name, passed_over)
        return sandbox
    reasons = "".join(f"  {name}: {fault}. {_REMEDIES[name]}\n" for name, fault in faults.items())
    raise InputError(
        f"no sandbox passes its self-test on {socket.gethostname()}.\n{reasons}"
        "To run the model's programs with no isolation at all, set `sandbox: unsafe` on this reward."
    )


def _open_remote(choice: Choice) -> Sandbox:
    from rewardsmith.sandbox.e2b import E2B
    from rewardsmith.sandbox.piston import Piston

    sandbox = Piston() if choice == "piston" else E2B()
    try:
        sandbox.admit(Limits(cpu_s=0.1, memory=64 * MB), 0, 0)
    except SandboxError as error:
        raise InputError(f"{choice} cannot run a known-good program: {error}") from None
    log.info("The sandbox on %s is %s.", socket.gethostname(), choice)
    return sandbox


def self_test(sandbox: Sandbox) -> None:
    """Raise SandboxError unless a known-good program runs, and one that tries forbidden actions is stopped."""
    limits = Limits(processes=4)
    known_good = sandbox.run(Job(("python", "main.py"), {"main.py": _KNOWN_GOOD}, stdin=b"14", limits=limits))
    if not known_good.succeeded or known_good.stdout != b"42\n":
        raise SandboxError(f"a known-good program failed: {known_good.last_error or known_good.breach}")
    with tempfile.TemporaryDirectory() as folder:
        canary = Path(folder, "canary")
        canary.touch()
        probe = sandbox.run(Job(("python", "main.py", str(canary)), {"main.py": _PROBE}, limits=limits))
    if not probe.succeeded:
        raise SandboxError(probe.last_error or f"a program could exceed its {probe.breach} limit")
