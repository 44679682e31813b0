"""Time each command from a cold start, on 100 and on 20,000 rows: `python scripts/bench_commands.py GSM8K_FOLDER`.

The rows are GSM8K's problems beside its model solutions, repeated. A server on loopback answers at once, so
the times are our own. Each command runs twice: with an empty cache, and with what the first run left there.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle
from pathlib import Path

import yaml

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COMMANDS = {
    "rewards": "rewards",
    "check --recipe-only": "check --recipe-only --config {recipe}",
    "check": "check --config {recipe}",
    "audit": "audit --config {recipe}",
    "score": "score --config {recipe} {folder}/samples.jsonl",
    "eval --endpoint": "eval --config {recipe} --endpoint {url} --rollouts {out}.jsonl",
    "generate --endpoint": "generate --config {folder}/few.yaml --endpoint {url} -k 4 -o {out}",
    "check, under SFT": "check --config {recipe} --method sft",
    "launch --dry-run": "launch --config {recipe} --dry-run --nodes 1 --gpus-per-node 2",
}


class Answering(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        self.reply({"data": []})

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        message = {"role": "assistant", "content": f"<think>{uuid.uuid4()}</think> The answer is 18."}
        self.reply({"choices": [{"finish_reason": "stop", "message": message}], "usage": {"completion_tokens": 9}})

    def reply(self, body):
        text = json.dumps(body).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256


def write_inputs(folder, gsm8k, count):
    """`generate` gets a tenth of the rows, and `eval` a twentieth."""
    problems, solutions = (
        cycle(map(json.loads, (gsm8k / name).read_text().splitlines()))
        for name in ("train.jsonl", "model_solutions.jsonl")
    )
    lines = []
    for number, problem, solution in zip(range(count), problems, solutions, strict=False):
        lines.append(json.dumps({"prompt": f"Problem {number}: {problem['question']} ({number})", **solution}))
    (folder / "samples.jsonl").write_text("\n".join(lines))
    (folder / "few.jsonl").write_text("\n".join(lines[: count // 10]))
    keys = {"model_name_or_path": MODEL, "rewards": {"accuracy": 1}, "output_dir": f"{folder}/run"}
    keys |= {"dataset_name": "samples.jsonl", "dataset_test_size": count // 20}
    (folder / "recipe.yaml").write_text(yaml.safe_dump(keys))
    (folder / "few.yaml").write_text(yaml.safe_dump(keys | {"dataset_name": "few.jsonl", "dataset_test_size": 0}))


def seconds_of(command, cache):
    started = time.perf_counter()
    words = [sys.executable, "-m", "rewardsmith", *command.split()]
    run = subprocess.run(words, env=os.environ | {"REWARDSMITH_CACHE": cache}, capture_output=True, text=True)
    if run.returncode not in (0, 2):
        sys.exit(run.stderr)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gsm8k", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 20_000])
    parser.add_argument("--only", nargs="+", choices=COMMANDS, default=COMMANDS)
    options = parser.parse_args()
    server = Server(("127.0.0.1", 0), Answering)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for count in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            write_inputs(Path(folder), options.gsm8k, count)
            names = {
                "folder": folder,
                "recipe": f"{folder}/recipe.yaml",
                "url": f"http://127.0.0.1:{server.server_port}",
            }
            for number, name in enumerate(options.only):
                commands = [COMMANDS[name].format(out=f"{folder}/out-{number}-{turn}", **names) for turn in (1, 2)]
                first, second = (seconds_of(command, f"{folder}/cache-{number}") for command in commands)
                print(f"{name:<22} {count:>7,} rows: {first:5.1f} s, and then {second:5.1f} s", flush=True)


if __name__ == "__main__":
    main()
