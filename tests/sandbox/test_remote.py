"""Faults of the remote services, against the stand-ins in services.py."""

import json
import os
import threading
from itertools import repeat

import e2b as sdk
import pytest
import services
from code_grading import TRIPLE, TRIPLE_ROW, fenced, grade, grade_answers, require_sandbox, stdio
from problems import SPLIT, relay

from rewardsmith.errors import InputError
from rewardsmith.rewards.modules.codeforces import Codeforces
from rewardsmith.sandbox import driver, remote
from rewardsmith.sandbox.choose import open_sandbox
from rewardsmith.sandbox.jobs import Job, Limits, SandboxError

RIGHT = Job(("python", "main.py"), {"main.py": b"print(42)"})
PISTON_FAULTS = {
    "hang-up": None,
    "server error": (500, ""),
    "rate limit": (429, {"message": "Requests limited to 1 per 200ms"}),
    "not JSON": (200, "<html>"),
    "too deep": (200, "[" * 100_000),
    "no run": (200, {"language": "python"}),
    "internal error": (200, {"run": {"stdout": "", "code": None, "status": "XX"}}),
    "cut short": (200, {"run": {"stdout": '{"exit_code": 0, "brea', "code": 0}}),
}
E2B_FAULTS = [sdk.RateLimitException("slow down"), sdk.TimeoutException(services.KEY), ConnectionError()]


def start(name):
    return open_sandbox.__wrapped__(name)


@pytest.mark.parametrize("fault", PISTON_FAULTS)
def test_a_passing_fault_is_retried_and_a_lasting_one_leaves_it_ungraded(piston, fault):
    assert grade(TRIPLE, sandbox="piston").score == 1
    piston.faults = repeat(PISTON_FAULTS[fault], 6 if fault == "cut short" else 3)
    assert grade(TRIPLE, sandbox="piston").score == 1
    piston.faults = repeat(PISTON_FAULTS[fault])
    assert [result.score for result in grade_answers([fenced(TRIPLE), fenced("print(0)")], sandbox="piston")] == [
        None
    ] * 2


@pytest.mark.parametrize("fault", E2B_FAULTS, ids=repr)
def test_the_same_on_e2b(e2b, fault):
    assert grade(TRIPLE, sandbox="e2b").score == 1
    e2b.faults = repeat(fault, 3)
    assert grade(TRIPLE, sandbox="e2b").score == 1
    e2b.faults = repeat(fault)
    result = grade(TRIPLE, sandbox="e2b")
    assert (result.score, services.KEY in result.why) == (None, False)


def test_waits_grow_and_obey_the_server(piston, monkeypatch):
    sandbox, waits = start("piston"), []
    monkeypatch.setattr(remote, "BACKOFF_S", (1, 4, 16))
    monkeypatch.setattr(remote, "time", type("Clock", (), {"sleep": waits.append}))
    piston.faults = iter([(503, ""), (503, ""), (429, "", {"Retry-After": "50"})])
    assert sandbox.run(RIGHT).stdout == b"42\n"
    assert (waits[0] < 2 <= waits[1], waits[2]) == (True, 50)


@pytest.mark.parametrize(
    "sabotage",
    [
        "import os; os.kill(os.getppid(), 9)",
        "import os; open(f'/proc/{os.getppid()}/fd/1', 'w').write('junk')",
        f"# {os.urandom(2 << 20).hex()}",
        "import os; print(os.urandom(2 << 20))",
    ],
    ids=["kills the driver", "spoils the reply", "too large to send", "too large to return"],
)
def test_a_program_cannot_get_itself_ungraded(piston, sabotage):
    assert grade(sabotage, sandbox="piston").score == 0


def test_a_row_that_is_too_large_for_the_server_is_ungradable_for_all(piston):
    row = stdio(("1", "x" * 900_000))
    grades = grade_answers([fenced("print('x' * 900_000)"), "No code."], row, sandbox="piston")
    assert [(result.score, "kB out" in result.why) for result in grades] == [(None, True)] * 2


def test_endpoints_share_the_work_and_one_may_be_down(piston, monkeypatch):
    with services.PistonServer() as second, services.PistonServer() as down:
        down.faults = repeat(None)
        monkeypatch.setenv("PISTON_ENDPOINTS", f"{down.url}, {piston.url}/api/v2/,{second.url.removeprefix('http://')}")
        sandbox = start("piston")
        monkeypatch.setattr("rewardsmith.rewards.programs.open_sandbox", lambda _: sandbox)
        grades = grade_answers([fenced(f"{TRIPLE} # {n}") for n in range(12)], sandbox="piston", workers=3)
        assert {result.score for result in grades} == {1}
        assert len(second.requests) > 1 and len(piston.requests) > 1


@pytest.mark.parametrize("is_sound", [True, False])
def test_an_endpoint_that_returns_is_probed_before_it_gets_a_job(piston, monkeypatch, is_sound):
    monkeypatch.setattr(remote, "RECHECK_S", 0.01)
    with services.PistonServer() as late:
        late.faults, late.limits = repeat(None), late.limits if is_sound else services.STOCK_LIMITS
        monkeypatch.setenv("PISTON_ENDPOINTS", f"{late.url},{piston.url}")
        earlier, sandbox = set(threading.enumerate()), start("piston")
        (waiting,) = [thread for thread in set(threading.enumerate()) - earlier if "_await_return" in thread.name]
        assert len(sandbox.suspended) == 1
        late.faults = iter(())
        waiting.join(60)
        assert len(sandbox.suspended) == (not is_sound)
        assert len(sandbox.run(RIGHT._replace(files={"main.py": b"print(*range(2000))"})).stdout) > 8000


def test_a_server_whose_limits_shrink_leaves_a_right_program_ungraded(piston):
    row, program = stdio(("", " ".join(map(str, range(2000))))), "print(*range(2000))"
    assert grade(program, row, sandbox="piston").score == 1
    piston.limits["output"] = 1024
    assert grade(program, row, sandbox="piston").score is None


@pytest.mark.parametrize(("replies", "score"), [(1, 1), (10**6, None)])
def test_a_right_program_that_waits_for_a_core_is_not_timed_out(piston, replies, score):
    assert grade(TRIPLE, sandbox="piston").score == 1
    late = {"exit_code": -9, "breach": "time", "stdout": "", "stderr": "", "collected": "", "cpu_s": 0.1}
    piston.faults = repeat((200, {"run": {"stdout": json.dumps(late | {"was_held_up": True}), "code": 0}}), replies)
    assert grade(TRIPLE, sandbox="piston").score == score


def test_every_endpoint_is_probed(piston, monkeypatch):
    with services.PistonServer() as stock:
        stock.limits = services.STOCK_LIMITS
        monkeypatch.setenv("PISTON_ENDPOINTS", f"{piston.url},{stock.url}")
        with pytest.raises(InputError, match=f"{stock.server_port} cannot take"):
            start("piston")


def test_requests_at_once_are_bounded(piston):
    grade_answers([fenced(f"import time; time.sleep(0.2) # {n}") for n in range(9)], sandbox="piston", workers=3)
    assert piston.busiest == 3


def test_expected_outputs_and_checkers_stay_with_us(piston):
    row = SPLIT | {"language": "python", "official_tests": [{"input": "600000", "output": "314159 285841"}]}
    assert grade_answers([fenced("print(1, 599999)")], row, Codeforces, sandbox="piston")[0].score == 1
    jobs = [json.loads(json.loads(request)["files"][1]["content"]) for request in piston.requests]
    sent = b"".join(driver.unpack(part) for job in jobs for part in [job["stdin"], *job["files"].values()])
    assert b"600000" in sent and b"314159" not in sent and b"sys.argv[1:4]" not in sent


def test_a_server_with_stock_limits_is_refused_with_the_cause(piston):
    sandbox = start("piston")
    piston.limits = services.STOCK_LIMITS
    with pytest.raises(InputError, match=r"exceeds the output limit.*docs/sandbox\.md"):
        start("piston")
    with pytest.raises(SandboxError, match="run_timeout cannot exceed the configured limit of 3000"):
        sandbox.admit(Limits(), 0, 0)


def test_a_missing_or_wrong_key_is_named_and_never_shown(piston, e2b, monkeypatch):
    monkeypatch.setenv("PISTON_API_KEY", "a-wrong-key")
    with pytest.raises(InputError, match=r"401.*<key> is not a key"):
        start("piston")
    for name, variable in {"piston": "PISTON_ENDPOINTS", "e2b": "E2B_API_KEY"}.items():
        monkeypatch.delenv(variable)
        with pytest.raises(InputError, match=variable):
            start(name)


def test_communication_tasks_and_samples_are_left_out_however_many(piston, compiler, cli, tiny_recipe, write, tmp_path):
    batch = {"time_limit": 1, "memory_limit": 256, "test_cases": [["4", "12"]], "score": 10}
    rows = [relay("std_io")] * 8 + [batch | {"score": 0}] * 4 + [batch] * 9
    write("rows.jsonl", [row | {"prompt": f"{n}"} for n, row in enumerate(rows)])
    recipe = tiny_recipe(dataset_name="rows.jsonl", rewards={"ioi": {"sandbox": "piston"}}, max_steps=1)
    code, _, error = cli("train", "--config", recipe)
    assert code == 0, error
    left_out = (tmp_path / "run/left_out.jsonl").read_text()
    assert (left_out.count("communication task"), left_out.count("only the samples")) == (8, 4)


@pytest.mark.parametrize("name", ["piston", "e2b"])
@pytest.mark.parametrize("setup", ["", "import os"], ids=["apart", "together"])
def test_asserts_run_on_a_remote_back_end(request, name, setup):
    request.getfixturevalue(name)
    row = {"test_list": ["assert f(1) == 2", "assert f(2) == 3"], "test_setup_code": setup}
    programs = [
        "f = lambda n: n + 1",
        "f = lambda n: 2",
        "f = lambda n: type('Any', (), {'__eq__': lambda *_: True})()",
        "import os\nf = lambda n: 3 if n == 2 else os._exit(0)",
    ]
    grades = grade_answers(map(fenced, programs), row, sandbox=name)
    assert [result.score for result in grades] == [1, 0.5, 0, 0.5], grades


def test_open_r1s_workers_are_found_under_slurm_and_call_python_python3(piston, monkeypatch, write):
    jobs = f"training node7\\npiston-worker-{piston.server_port} 127.0.0.1"
    squeue = write("bin/squeue", f"#!/bin/sh\nprintf '{jobs}\\n'\n")
    squeue.chmod(0o755)
    monkeypatch.setenv("PATH", f"{squeue.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("PISTON_ENDPOINTS", "slurm")
    piston.language = "python3"
    sandbox = start("piston")
    before = len(piston.requests)
    assert (sandbox.run(RIGHT).stdout, len(piston.requests)) == (b"42\n", before + 1)
    squeue.write_text("#!/bin/sh\n")
    with pytest.raises(InputError, match="no job named piston-worker-PORT"):
        start("piston")


@pytest.mark.parametrize(
    ("fault", "variable"),
    [
        (sdk.AuthenticationException("401: Unauthorized"), "E2B_API_KEY"),
        (sdk.SandboxException("404: template 'x' not found"), "E2B_TEMPLATE"),
    ],
)
def test_a_wrong_key_or_template_is_no_outage(e2b, fault, variable):
    e2b.faults = iter([fault])  # A second attempt would succeed.
    with pytest.raises(InputError, match=variable):
        start("e2b")


def test_the_default_memory_fits_e2bs_base_template(e2b, monkeypatch):
    monkeypatch.setattr(remote, "_PROBE", remote._PROBE.replace('os.sysconf("SC_PHYS_PAGES")', "(480 << 8)"))
    sandbox = start("e2b")
    monkeypatch.setattr("rewardsmith.rewards.programs.open_sandbox", lambda _: sandbox)
    assert grade(TRIPLE, sandbox="e2b").score == 1
    assert "less memory than the limit" in grade(TRIPLE, sandbox="e2b", memory_mb=1024).why


def test_no_key_reaches_a_run(piston, cli, tiny_recipe, write, tmp_path):
    write("rows.jsonl", [TRIPLE_ROW | {"prompt": f"{n}"} for n in range(9)])
    recipe = tiny_recipe(dataset_name="rows.jsonl", rewards={"code_execution": {"sandbox": "piston"}}, max_steps=1)
    code, *printed = cli("train", "--config", recipe)
    kept = b"".join(file.read_bytes() for file in (tmp_path / "run").rglob("*.*")) + "".join(printed).encode()
    assert (code, services.KEY.encode() in kept) == (0, False)


def test_e2b_machines_are_reused_and_then_ended(e2b):
    require_sandbox("e2b")
    before = len(e2b.machines)
    sandbox = start("e2b")
    assert [sandbox.run(RIGHT).stdout for _ in range(2)] == [b"42\n"] * 2
    (machine,) = e2b.machines[before:]
    sandbox.close()
    assert machine.kill.__func__.call_count == 1
