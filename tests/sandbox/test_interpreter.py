"""A fork of the warm worker gives the output and the exit code that a plain `python main.py` gives."""

import subprocess
import sys

import pytest
from code_grading import require_sandbox

from rewardsmith.programs.test_kinds import heavy_imports
from rewardsmith.sandbox.jobs import Job, Runtime

STDIN = "3 4\nnaïve ✓\n".encode()
DEPTH = "def depth(n): return n and 1 + depth(n - 1)\n"
PROGRAMS = {
    "unjoined thread": "import threading, time\nthreading.Thread(target=lambda: time.sleep(.1) or print(1)).start()",
    "daemon thread": "import threading, time\nthreading.Thread(target=time.sleep, args=[99], daemon=True).start()",
    "thread pool": "import concurrent.futures as f\nprint(list(f.ThreadPoolExecutor(4).map(abs, [-1, -2])))",
    "atexit": "import atexit\natexit.register(print, 1)\natexit.register(print, 2)\nraise SystemExit(3)",
    "buffered by atexit": "import atexit, io, sys\nsys.stdout = io.StringIO()\nprint(input())\n"
    "atexit.register(lambda: sys.__stdout__.write(sys.stdout.getvalue()))",
    "stdin.buffer": "import sys\nsys.stdout.buffer.write(sys.stdin.buffer.read())",
    "fast read": "import io, os\nprint(io.BytesIO(os.read(0, os.fstat(0).st_size)).readline())",
    "open(0)": "print(open(0).read().split())",
    "/dev/stdin": "print(open('/dev/stdin').readlines(), file=open('/dev/stdout', 'w'))",
    "unclosed open(1)": "out = open(1, 'w')\ndef main(): out.write(input())\nmain()",
    "rewrapped stdout": "import io, sys\nsys.stdout = io.TextIOWrapper(sys.stdout.detach(), 'utf-8')\nprint('é')",
    "closed stdout": "import sys\nprint(1)\nsys.stdout.close()",
    "destructor": "import sys\nclass Out:\n    def __del__(self): sys.stdout.write(x)\nout = Out()\nx = 'bye'",
    "tight recursion limit": DEPTH + "import sys\nsys.setrecursionlimit(5007)\nprint(depth(5000))",
    "recursion near the default limit": DEPTH + "print(depth(995))",
    "recursion past it": DEPTH + "print(depth(2000))",
    "deep recursion": DEPTH + "import sys\nsys.setrecursionlimit(10**6)\nprint(depth(500_000))",
    "deep recursion in a thread": "import functools, sys, threading\n@functools.cache\n" + DEPTH + "threading."
    "stack_size(1 << 29)\nsys.setrecursionlimit(10**6)\nthreading.Thread(target=lambda: print(depth(400))).start()",
    "raised stack limit": "import resource as r\nr.setrlimit(r.RLIMIT_STACK, (r.getrlimit(r.RLIMIT_STACK)[1],) * 2)",
    "numpy": "import numpy as np\nprint(np.linalg.solve(np.eye(2), np.array(input().split(), float)))",
    "other packages": "import yaml, decimal, fractions, hashlib, sqlite3\nprint(yaml.safe_load('[1]'))",
    "__main__": "import __main__, os, sys\nx = 1\nprint(__name__, __main__.x, sys.argv, os.path.basename(__file__))",
    "pickle and dataclass": "import dataclasses, pickle\n@dataclasses.dataclass\nclass P: x: int\n"
    "print(pickle.loads(pickle.dumps(P(1))))",
    "asyncio": "import asyncio\nprint(asyncio.run(asyncio.sleep(0.01, 7)))",
    "alarm": "import signal, time\nsignal.signal(signal.SIGALRM, lambda *_: exit(print(1)))\n"
    "signal.setitimer(signal.ITIMER_REAL, 0.01)\ntime.sleep(3)",
    "own interrupt": "import signal\ntry: signal.raise_signal(signal.SIGINT)\nexcept KeyboardInterrupt: print(1)",
    "temporary files": "import pathlib, tempfile\nwith tempfile.TemporaryDirectory() as d:\n"
    "    print(pathlib.Path(d, 'f').write_text('abc'))",
    "quit": "print(1)\nquit()",
    "exit with a message": "import sys\nsys.exit('no')",
    "exception": "print(1)\n1 / 0",
    "syntax error": "print(1",
    "end of input": "while True: print(input())",
}


def run_both(sandbox, source, folder):
    (folder / "main.py").write_text(source, encoding="utf-8")
    (folder / "input").write_bytes(STDIN)
    with (folder / "input").open() as stdin:
        plain = subprocess.run([sys.executable, "-X", "utf8", "main.py"], stdin=stdin, capture_output=True, cwd=folder)
    job = Job(("python", "main.py"), {"main.py": source.encode()}, STDIN, runtime=Runtime(heavy_imports(source)))
    ours = require_sandbox(sandbox).run(job)
    assert (ours.stdout, ours.exit_code, ours.breach) == (plain.stdout, plain.returncode, None), ours.stderr


@pytest.mark.parametrize("name", PROGRAMS)
def test_like_plain_python(sandbox, name, tmp_path):
    run_both(sandbox, PROGRAMS[name], tmp_path)


def test_bubblewrap_allows_multiprocessing(tmp_path):
    source = "import multiprocessing\nwith multiprocessing.Pool() as pool: print(pool.map(abs, [-1, -2]))"
    run_both("bubblewrap", source, tmp_path)


@pytest.mark.parametrize("module", ["random", "numpy.random"])
def test_each_run_draws_its_own_random_numbers(module):
    files = {"main.py": f"import {module}\nprint({module}.random())".encode()}
    job = Job(("python", "main.py"), files, runtime=Runtime(heavy_imports("numpy")))
    assert len({require_sandbox().run(job).stdout for _ in range(3)}) == 3
