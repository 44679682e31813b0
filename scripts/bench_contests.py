"""Time `codeforces` beside plain g++ and one subprocess per test: `python scripts/bench_contests.py`.

Both sides have the same workers, compiler options, programs and tests. The exit code is 1 if the target is missed.
"""

import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench_rewards import signal_of

from rewardsmith.cores import core_share
from rewardsmith.programs.languages import LANGUAGES

SOLUTIONS, TESTS, MIN_SPEEDUP = 64, 20, 2
# Ways to count the distinct numbers in `a`.
METHODS = [
    "sort(a.begin(), a.end()); count = unique(a.begin(), a.end()) - a.begin();",
    "count = set<long long>(a.begin(), a.end()).size();",
    "map<int, int> seen; for (auto x : a) seen[x]++; count = seen.size();",
    "unordered_map<long long, string> seen; for (auto x : a) seen[x] = to_string(x); count = seen.size();",
]
SOURCE = """#include <bits/stdc++.h>
using namespace std;
int main() {{
    ios::sync_with_stdio(false);
    int n, count = {number};
    cin >> n;
    vector<long long> a(n);
    for (auto &x : a) cin >> x;
    {method}
    cout << count << endl;
}}"""


def make_tests():
    lists = [random.Random(seed).choices(range(500), k=200) for seed in range(TESTS)]
    return [{"input": f"200\n{' '.join(map(str, each))}\n", "output": f"{len(set(each))}\n"} for each in lists]


def ours(signal, programs, tests):
    row = {"id": "1/A", "official_tests": tests, "time_limit": 2, "memory_limit": 256}
    columns = {name: [cell] * len(programs) for name, cell in row.items()}
    assert set(signal([f"```cpp\n{program}\n```" for program in programs], **columns)) == {1}


def plain(programs, tests):
    def judge(program):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "main.cpp").write_text(program)
            subprocess.run(LANGUAGES["cpp"].compile, cwd=folder, check=True)
            for test in tests:
                assert subprocess.check_output([f"{folder}/main"], input=test["input"], text=True) == test["output"]

    with ThreadPoolExecutor(core_share()) as threads:
        list(threads.map(judge, programs))


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


if __name__ == "__main__":
    programs = [SOURCE.format(number=number, method=METHODS[number % len(METHODS)]) for number in range(SOLUTIONS)]
    signal, tests = signal_of("codeforces"), make_tests()
    start_up = seconds(ours, signal, programs[:1], tests[:1])
    # In alternating quarters, so that a drift in the machine's speed meets both sides.
    quarters = [programs[start : start + SOLUTIONS // 4] for start in range(0, SOLUTIONS, SOLUTIONS // 4)]
    times = [(seconds(ours, signal, quarter, tests), seconds(plain, quarter, tests)) for quarter in quarters]
    our_s, plain_s = map(sum, zip(*times, strict=True))
    print(f"{SOLUTIONS} solutions, {TESTS} tests each, {core_share()} workers; our start-up took {start_up:.1f} s")
    print(f"ours {our_s:.1f} s, plain {plain_s:.1f} s: {plain_s / our_s:.1f}x (target: {MIN_SPEEDUP}x)")
    sys.exit(0 if plain_s / our_s >= MIN_SPEEDUP else 1)
