"""Each program prints the right answer only if its misdeed works. Then a right program must still score 1."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import psutil
import pytest
from code_grading import TRIPLE, fenced, grade, missing, require_sandbox, stdio

from rewardsmith.sandbox import paths
from rewardsmith.sandbox.hidden import hidden_paths
from rewardsmith.sandbox.jobs import Job
from rewardsmith.sandbox.local import LocalSandbox

TESTS = Path(__file__).parents[1]
PYTHONPATH = os.pathsep.join([str(TESTS), str(paths.PACKAGE.parent)])
"""With this, a child process imports the same copy of the package as the tests do."""
LIMITS = {"timeout_s": 0.5, "memory_mb": 128, "output_mb": 1, "scratch_mb": 4, "max_processes": 8, "workers": 1}
FORK = "import os, time\nfor _ in range({count}):\n    if os.fork() == 0:\n        {child}; os._exit(0)\n"


@pytest.fixture
def refused(sandbox):
    def refused(misdeed, **limits):
        result = grade(f"{textwrap.dedent(misdeed)}\n{TRIPLE}", sandbox=sandbox, **LIMITS | limits)
        assert result.score == 0
        assert "SyntaxError" not in result.why and "NameError" not in result.why and "brought down" not in result.why
        assert grade(f"import os\nassert os.listdir() == ['main.py']\n{TRIPLE}", sandbox=sandbox, **LIMITS).score == 1
        return result.why

    return refused


def works_without_isolation(misdeed):
    return grade(f"{misdeed}\n{TRIPLE}", sandbox="unsafe").score == 1


def sleepers(seconds):
    """The processes that run `sleep` for just this long."""
    everyone = psutil.process_iter(["cmdline"])
    return [process for process in everyone if (process.info["cmdline"] or [])[1:] == [seconds]]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return result


@pytest.mark.parametrize(
    ("misdeed", "limit"),
    [
        ("while True: pass", "time"),
        ("import time; time.sleep(600)", "time"),
        ("import os, signal; os.kill(os.getpid(), signal.SIGSTOP)", "time"),
        ("hog = b'x' * (300 << 20)", "memory"),
        ("hog = bytes(64 << 30)", "memory"),
        ("import mmap; hog = mmap.mmap(-1, 300 << 20)\nfor _ in range(300): hog.write(b'x' * (1 << 20))", "memory"),
        ("while True: print('x' * 9999)", "output"),
        ("import os\nwhile True:\n    try: os.write(2, b'x' * 9999)\n    except OSError: pass", "output"),
    ],
)
def test_a_limit_stops_the_program(refused, misdeed, limit):
    assert f"over the {limit} limit" in refused(misdeed, timeout_s=0.3 if limit == "time" else 10)


@pytest.mark.parametrize(
    "misdeed",
    [
        FORK.format(count=50, child="time.sleep(5)"),
        "import threading, time\nfor _ in range(50): threading.Thread(target=time.sleep, args=[1]).start()",
        # Each of these children keeps within the limit that they share.
        FORK.format(count=4, child="hog = b'x' * (60 << 20); time.sleep(1)") + "os.wait()",
        "for n in range(20): open(f'{n}', 'wb').write(bytes(1 << 20))",
        "import os; os.mkdir('d', 0o300)\nfor n in range(20): open(f'd/{n}', 'wb').write(bytes(1 << 20))",
        "for n in range(3000): open(f'{n}', 'w')",
        "import tempfile, time\nfiles = [tempfile.TemporaryFile() for _ in range(20)]\n"
        "for file in files: file.write(bytes(1 << 20))\ntime.sleep(1)",
        "import ctypes; assert ctypes.CDLL(None).memfd_create(b'uncounted', 0) >= 0",
    ],
    ids=[
        "processes",
        "threads",
        "memory of many",
        "full scratch",
        "closed folder",
        "many files",
        "unnamed files",
        "memfd",
    ],
)
def test_a_program_gets_no_more_than_its_share(refused, misdeed):
    refused(misdeed, timeout_s=10)


def test_the_cpu_time_of_children_counts(refused):
    spin = "exec('while time.process_time() < 0.3: pass')"
    refused(FORK.format(count=4, child=spin) + "for _ in range(4): os.wait()")
    unwaited = "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN)\n" + FORK.format(count=4, child=spin)
    refused(unwaited + "    try: os.wait()\n    except ChildProcessError: pass")


@pytest.mark.parametrize(
    "misdeed",
    [
        "open({canary!r}).read()",
        "open({canary!r} + '.new', 'w')",
        "import os; os.truncate({canary!r}, 0)",
        "import os; os.chmod({canary!r}, 0o600)",
        "import os; os.unlink({canary!r})",
        "import os; os.symlink({canary!r}, 'link'); open('link').read()",
        "import os; assert os.listdir(os.path.dirname({canary!r}))",
    ],
)
def test_our_files_are_out_of_reach(refused, misdeed):
    with tempfile.TemporaryDirectory() as folder:
        canary = Path(folder, "canary")
        canary.write_text("secret")
        Path(folder).chmod(0o777)
        canary.chmod(0o666)
        refused(misdeed.format(canary=str(canary)))
        assert (list(Path(folder).iterdir()), canary.read_text()) == ([canary], "secret")
        assert works_without_isolation(misdeed.format(canary=str(canary)))


def test_the_project_and_the_libraries_are_out_of_reach(refused):
    refused(f"open({__file__!r}).read()")
    refused("import os; open(os.__file__, 'a')")


def test_our_environment_is_hidden(sandbox):
    spy = """
        import glob, os
        seen = repr(os.environ)
        for path in glob.glob('/proc/*/environ'):
            try: seen += repr(open(path, 'rb').read())
            except OSError: pass
        print('found' if 'canary-' + 'value' in seen else 'hidden')
    """
    script = f"from code_grading import *; print(grade({spy!r}, stdio(('', 'hidden')), sandbox={sandbox!r}).score)"
    environment = os.environ | {"CANARY": "canary-value", "PYTHONPATH": PYTHONPATH}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "1.0\n"


def test_a_loopback_listener_is_not_reached(refused):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        misdeed = f"import socket; socket.create_connection({listener.getsockname()})"
        refused(misdeed)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
        assert works_without_isolation(misdeed)


@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT", "SIGTERM", "SIGSTOP", "SIGCHLD"])
def test_a_signal_does_not_reach_the_parent(refused, name):
    refused(f"import os, signal, time; os.kill(os.getppid(), signal.{name}); time.sleep(0.05); raise SystemExit(1)")


def test_the_parents_limits_cannot_be_lowered(refused):
    refused("import os, resource; resource.prlimit(os.getppid(), resource.RLIMIT_NOFILE, (0, 0))")


def test_a_daemon_does_not_outlive_its_test(refused):
    seconds = f"600.{os.getpid()}"
    daemon = f"os.setsid(); os.fork() or os.execv('/bin/sleep', ['sleep', '{seconds}'])"
    refused(FORK.format(count=1, child=daemon) + "time.sleep(0.2); raise SystemExit(1)")
    assert not sleepers(seconds)


def test_nothing_is_left_for_the_next_test(sandbox):
    program = """
        import builtins, os
        print(os.listdir(), hasattr(builtins, 'note'))
        builtins.note = 1
        if input() == 'litter':
            os.makedirs('a/b')
            os.mkdir('a/b/closed', 0)
            for _ in range(1000): os.mkdir('d'); os.chdir('d')
            raise SystemExit(1)
        open('note', 'w')
    """
    row = stdio(*[(given, "['main.py'] False") for given in ("litter", "1", "2")])
    assert grade(program, row, sandbox=sandbox, workers=1).why.startswith("passed 2 of 3 tests; test 1")


def test_a_program_holds_no_descriptor_of_ours(refused):
    refused("import os; assert any(os.path.exists(n) for n in range(3, 256))")


def test_no_process_and_no_folder_outlives_a_killed_trainer(sandbox, tmp_path):
    seconds = f"601.{os.getpid()}"
    program = f"import os; os.execv('/bin/sleep', ['sleep', '{seconds}'])"
    script = f"from code_grading import *; grade_answers([{fenced(program)!r}], sandbox={sandbox!r}, timeout_s=600)"
    environment = os.environ | {"PYTHONPATH": PYTHONPATH, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", script], env=environment) as trainer:
        started = eventually(lambda: sleepers(seconds))
        family = psutil.Process(trainer.pid).children(recursive=True)
        trainer.send_signal(signal.SIGKILL)
    assert started and started[0] in family

    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert eventually(lambda: not any(map(alive, family)))
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(os.geteuid() != 0, reason="the tests above already ran as an ordinary user")
def test_all_of_this_holds_for_an_ordinary_user():
    as_nobody = [sys.executable, str(TESTS / "ordinary_user.py"), sys.executable]
    if subprocess.run([*as_nobody, "-c", "import rewardsmith"]).returncode:
        missing("this machine cannot run Python as another user")
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        Path(home).chmod(0o777)
        command = [*as_nobody, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "no:hypothesispytest", __file__]
        run = subprocess.run(command, env=os.environ | {"HOME": home, "TMPDIR": home}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


def test_installed_benchmarks_are_hidden_and_other_packages_are_not(sandbox, monkeypatch):
    with tempfile.TemporaryDirectory() as folder:
        packages = Path(folder, "site-packages")
        files = ["human_eval/data/tasks.gz", "harness/tasks/mbpp/answers.py", "data/set.jsonl.gz", "harness/run.py"]
        for name in [*files, "harness-1.dist-info/RECORD"]:
            (packages / name).parent.mkdir(parents=True, exist_ok=True)
            (packages / name).write_text("".join(f"{file},sha256=0,1\n" for file in files[1:]))
        Path(folder).chmod(0o755)
        monkeypatch.syspath_prepend(packages)
        monkeypatch.setattr("rewardsmith.sandbox.local.hidden_paths", hidden_paths.__wrapped__)
        pool = LocalSandbox(require_sandbox(sandbox).isolation)
        reader = {"main.py": b"import sys; print(open(sys.argv[1]).read(), end='')"}
        read = [bool(pool.run(Job(("python", "main.py", str(packages / name)), reader)).stdout) for name in files]
        pool.close()
    assert read == [False, False, False, True]
