import pytest
from code_grading import fenced, grade, grade_answers, require_sandbox, stdio

from rewardsmith.programs import headers
from rewardsmith.programs.languages import LANGUAGES

ROW = stdio(("4\n", "12\n"), ("7\n", "21\n"), language="C++17")
HEADER = "#include <bits/stdc++.h>\nusing namespace std;\n"

pytestmark = pytest.mark.usefixtures("compiler")


def main(body, head=HEADER):
    return f"{head}int main() {{ long n; cin >> n; {body} }}"


def test_cpp_programs_get_their_verdicts(sandbox, tmp_path):
    canary = tmp_path / "canary.h"
    canary.write_text("const int three = 3;")
    deep = "long depth(long n) { volatile char pad[99]; pad[0] = 1; return n ? depth(n - 1) + pad[0] : 0; }\n"
    expected = {
        main("thread([&] { cout << 3 * n; }).join();", f'#pragma GCC optimize("O3")\n{HEADER}'): (1, "passed 2"),
        main("cout << depth(1000000) / 333333 * n;", HEADER + deep): (1, "passed 2"),
        # Its own `count` would collide with the header that it did not ask for.
        "#include <cstdio>\nnamespace std {}\nusing namespace std;\nint count;\n"
        'int main() { scanf("%d", &count); printf("%d", 3 * count); }': (1, "passed 2"),
        main("if (n == 7) abort(); cout << 12;"): (0.5, "test 2: crashed: Aborted"),
        main("vector<char> v(n * 100000000, 1); cout << 3 * n * v[n];"): (0, "memory limit"),
        main("cout << 3 * m;"): (0, "does not compile: main.cpp:3"),
        main("cout << three * n;", f'{HEADER}#include "{canary}"\n'): (0, "does not compile"),
    }
    answers = [fenced(code, "c++") for code in expected]
    grades = grade_answers(answers, ROW, sandbox=sandbox, memory_mb=256)
    for result, (score, why) in zip(grades, expected.values(), strict=True):
        assert (result.score, why in result.why) == (score, True), result.why
    assert "time limit" in grade(main("for (volatile int x = 0; !x;);"), ROW, "cpp", sandbox=sandbox, timeout_s=0.2).why


def test_a_solution_is_compiled_once_and_with_the_precompiled_header(sandbox, monkeypatch):
    pool, compiles = require_sandbox(sandbox), []
    grade(main(""), ROW, "cpp", sandbox=sandbox)
    run = pool.run
    monkeypatch.setattr(pool, "run", lambda job: (job.collect and compiles.append(job)) or run(job))
    assert grade(main("cout << 3 * n;"), ROW, "cpp", sandbox=sandbox).score == 1
    (job,) = compiles
    # With -H, g++ marks a precompiled header that it uses with "!".
    assert run(job._replace(command=(*job.command, "-H"))).stderr.startswith("! ")


def test_cpp_compiles_where_the_cache_cannot_be_written(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null")
    monkeypatch.setattr(headers, "_build", headers._build.__wrapped__)
    assert grade(main("cout << 3 * n;"), ROW, "cpp").score == 1


def test_c():
    code = '#include <stdio.h>\nint main() { int new; scanf("%d", &new); printf("%d", 3 * new); }'
    assert grade(code, stdio(("4", "12"), language="c"), "c").score == 1


def test_a_missing_or_broken_compiler_is_not_the_models_fault(monkeypatch):
    for name, tool in {"missing": "no-such-compiler", "broken": "false"}.items():
        monkeypatch.setitem(LANGUAGES, name, type(LANGUAGES["c"])("main.c", "", compile=(tool,)))
        grades = grade_answers([fenced("int main() {}", name), "No code."], stdio(("4", "12"), language=name))
        assert [result.score for result in grades] == [None, None]
