"""Time `llm_judge` against a loopback server that takes 0.5 s a call and answers 429 to one request in ten."""

import json
import math
import random
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from rewardsmith import load_signal

COMPLETIONS = 512
CALL_S = 0.5
REFUSED_SHARE = 0.1
REPLY = json.dumps({"choices": [{"finish_reason": "stop", "message": {"content": "Verdict: no"}}]}).encode()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        is_refused = random.random() < REFUSED_SHARE
        time.sleep(0 if is_refused else CALL_S)
        self.send_response(429 if is_refused else 200)
        self.end_headers()
        self.wfile.write(b"{}" if is_refused else REPLY)

    def log_message(self, *arguments: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = COMPLETIONS


def is_quick_enough(port: int, concurrency: int) -> bool:
    judge = {"type": "llm_judge", "model": "m", "endpoint": f"http://127.0.0.1:{port}", "concurrency": concurrency}
    with tempfile.TemporaryDirectory() as folder:
        recipe = Path(folder, "recipe.yaml")
        recipe.write_text(json.dumps({"rewards": {"judge": judge}}))
        signal = load_signal(recipe)
    completions = [f"Perhaps person {number}." for number in range(COMPLETIONS)]
    started = time.perf_counter()
    scores = signal(prompts=["Who?"] * COMPLETIONS, completions=completions, answer=["Nixon"] * COMPLETIONS)
    seconds = time.perf_counter() - started
    ideal_s = math.ceil(COMPLETIONS / concurrency) * CALL_S
    ungraded = scores.count(None)
    print(f"{concurrency} at once: {seconds:.1f} s, {seconds / ideal_s:.2f} x the ideal, {ungraded} ungraded")
    return seconds < 2 * ideal_s and not ungraded


def main() -> None:
    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        results = [is_quick_enough(server.server_port, concurrency) for concurrency in (16, 64)]
        server.shutdown()
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
