"""A scripted OpenAI-compatible server on loopback, for the faults that tests/real_vllm cannot get from a real one."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def adds_up(request):
    """The model `good` is always right, and any other only where the first number is even."""
    text = request["messages"][-1]["content"] if "messages" in request else request["prompt"]
    first, second = map(int, re.findall(r"\d+", text))
    return str(first + second if request["model"] == "good" or first % 2 == 0 else 99)


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.lock = [], threading.Lock()
        self.answer = adds_up
        """Returns the text, or fields of the choice."""
        self.models = []
        self.samples = True
        """Whether its replies vary at temperature 2, as the check for sampling asks."""
        self.fault = lambda request: None
        """Returns a status and a body, or `drop` to close the connection."""
        self.delay = lambda: None
        """Called for each request, outside the lock."""
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._reply(200, json.dumps({"data": self.server.models}))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if request.get("temperature") == 2:
            text = str(request.get("seed", id(request)) * self.server.samples)
            return self._reply(200, json.dumps({"choices": [{"finish_reason": "stop", "text": text}]}))
        self.server.delay()
        with self.server.lock:
            self.server.requests.append(
                request | {"path": self.path, "key": self.headers["Authorization"], "headers": str(self.headers)}
            )
            fault = self.server.fault(request)
            answer = None if fault else self.server.answer(request)
        if fault == "drop":
            return None
        if isinstance(answer, str):
            answer = (
                {"message": {"role": "assistant", "content": answer}} if "messages" in request else {"text": answer}
            )
        reply = {"choices": [{"finish_reason": "stop"} | (answer or {})], "usage": {"completion_tokens": 3}}
        return self._reply(*fault or (200, json.dumps(reply)))

    def _reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass
