"""Whose fault it is when a worker dies, and what happens on a machine with no sandbox."""

import logging
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from code_grading import TRIPLE, fenced, grade, grade_answers, require_sandbox, stdio

from rewardsmith.errors import InputError
from rewardsmith.sandbox import choose, paths
from rewardsmith.sandbox.jobs import Job, Limits, SandboxError
from rewardsmith.sandbox.local import Worker
from rewardsmith.sandbox.retry import Retrying

KILL_WORKER = "import os; os.kill(os.getppid(), 9); import time; time.sleep(9)"


def kill_idle_workers(name):
    for workers in require_sandbox(name).idle.values():
        for worker in filter(Worker.is_alive, workers):
            family = psutil.Process(worker.process.pid).children(recursive=True)
            os.killpg(worker.process.pid, 9)
            worker.process.wait()
            psutil.wait_procs(family, timeout=0.2)


def once(marker, misdeed):
    return (
        f"import os\nif not os.path.exists({str(marker)!r}):\n    open({str(marker)!r}, 'w')\n    {misdeed}\n{TRIPLE}"
    )


def test_workers_that_died_while_idle_are_replaced(sandbox):
    grade_answers([fenced(f"{TRIPLE}  # {n}") for n in range(8)], sandbox=sandbox, workers=4)
    kill_idle_workers(sandbox)
    assert grade(TRIPLE, sandbox=sandbox).score == 1


@pytest.mark.parametrize("accident", [KILL_WORKER, "os.kill(os.getpid(), 15)"], ids=["worker", "scheduler's signal"])
def test_a_test_that_was_killed_once_is_run_again(accident, tmp_path):
    assert grade(once(tmp_path / "marker", accident), sandbox="unsafe").score == 1
    assert (tmp_path / "marker").exists()


def test_a_program_that_brings_down_its_worker_scores_0():
    killer = f"n = int(input())\nif n == 7:\n    {KILL_WORKER}\nprint(3 * n)"
    row = stdio(("4", "12"), ("7", "21"))
    grades = grade_answers([fenced(killer), fenced(TRIPLE)], row, sandbox="unsafe")
    assert [result.score for result in grades] == [0, 1]
    assert "brought down" in grades[0].why


def test_dead_workers_leave_no_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    require_sandbox("unsafe").close()
    assert grade(KILL_WORKER, sandbox="unsafe").score == 0
    require_sandbox("unsafe").close()
    assert not list(tmp_path.iterdir())


def test_an_outage_leaves_a_completion_ungraded_until_it_ends(sandbox, monkeypatch):
    assert grade(TRIPLE, sandbox=sandbox).score == 1
    kill_idle_workers(sandbox)
    with monkeypatch.context() as outage:
        outage.setattr(paths, "PYTHON", "/bin/false")
        result = grade(TRIPLE, sandbox=sandbox)
    assert (result.score, result.why[:19]) == (None, "the sandbox is down")
    assert grade(TRIPLE, sandbox=sandbox).score == 1


def test_a_full_disk_is_not_the_programs_fault():
    """No disk has room for this much scratch space."""
    job = Job(("python", "main.py"), {"main.py": b""}, limits=Limits(scratch=1 << 60))
    with pytest.raises(SandboxError, match="nearly full"):
        Retrying(require_sandbox("landlock")).run(job)


def test_running_out_of_descriptors_fails_no_program_and_leaks_none(sandbox):
    script = f"""if True:
        import resource
        from code_grading import *
        grade(TRIPLE, sandbox={sandbox!r})
        resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
        answers = [fenced(f"{{TRIPLE}}  # {{n}}") for n in range(40)]
        assert {{result.score for result in grade_answers(answers, sandbox={sandbox!r}, workers=20)}} <= {{1, None}}
        require_sandbox({sandbox!r}).close()
        assert {{result.score for result in grade_answers(answers, sandbox={sandbox!r}, workers=2)}} == {{1}}
    """
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1], check=True)


def test_a_program_is_not_charged_for_a_slow_test():
    slow = "import time\nwhile time.process_time() < 1.6: pass"
    assert grade("f = abs", {"test_list": ["assert f(-1) == 1"], "test_setup_code": slow}, timeout_s=0.1).score == 1


def test_a_forked_child_starts_workers_of_its_own(sandbox):
    assert grade(TRIPLE, sandbox=sandbox).score == 1
    ours = {
        worker.process.pid
        for workers in require_sandbox(sandbox).idle.values()
        for worker in workers
        if worker.is_alive()
    }
    if (child := os.fork()) == 0:
        os._exit(0 if grade(TRIPLE, sandbox=sandbox).score == 1 and psutil.Process().children() else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert all(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE for pid in ours)


def test_the_self_test_fails_a_back_end_that_does_not_isolate():
    with pytest.raises(SandboxError, match="could read a private file"):
        choose.self_test(require_sandbox("unsafe"))


def test_without_bubblewrap_landlock_is_picked_and_logged(monkeypatch, caplog):
    require_sandbox("landlock")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(choose.log, "handlers", [caplog.handler])
    with caplog.at_level(logging.INFO, choose.log.name):
        assert choose.open_sandbox.__wrapped__("auto").name == "landlock"
    assert "is landlock (bubblewrap: bwrap is not on the PATH)" in caplog.text


def test_bubblewrap_passes_without_a_network_namespace(monkeypatch):
    require_sandbox("bubblewrap")
    monkeypatch.setattr(choose, "_ISOLATING", [choose.BubblewrapOnHostNetwork])
    assert choose.open_sandbox.__wrapped__("auto").name == "bubblewrap"


def test_with_no_sandbox_the_refusal_says_what_to_install(monkeypatch):
    monkeypatch.setattr(paths, "PYTHON", "/bin/false")
    with pytest.raises(InputError, match=r"(?s)apt install bubblewrap.*Linux 5\.13.*sandbox: unsafe"):
        choose.open_sandbox.__wrapped__("auto")
