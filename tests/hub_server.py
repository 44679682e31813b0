"""A stand-in for the Hub, on loopback. It takes every file that it is sent, and obeys no .gitignore."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.uploads = []
        """The path and the content of each file of each commit."""
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, reply = self.rfile.read(int(self.headers["Content-Length"])), {}
        repository = f"{self.server.url}/team/model"
        if self.path.endswith("/repos/create"):
            reply = {"url": repository}
        elif "/preupload/" in self.path:
            files = json.loads(body)["files"]
            reply = {
                "files": [{"path": file["path"], "uploadMode": "regular", "shouldIgnore": False} for file in files]
            }
        elif "/commit/" in self.path:
            files = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            self.server.uploads += [(file["path"], base64.b64decode(file["content"])) for file in files]
            reply = {"commitUrl": f"{repository}/commit/{'0' * 40}", "commitOid": "0" * 40}
        self.send_response(200)
        self.send_header("Content-Length", str(len(json.dumps(reply))))
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *arguments):
        pass
