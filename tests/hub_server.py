"""A stand-in for the Hub, on loopback. It takes every file that it is sent, and serves one data set."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "1" * 40


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.uploads = []
        """The path and the content of each file of each commit."""
        self.data_files = {}
        """The content of each file of the data set team/data."""
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, files = unquote(urlsplit(self.path).path), self.server.data_files
        name = path.partition("/resolve/")[2].partition("/")[2]
        if name in files:
            self._send(200, files[name], ETag=hashlib.sha1(files[name]).hexdigest())
        elif "/resolve/" in path or not path.startswith("/api/datasets/team/data"):
            self._send(404, b"", **{"X-Error-Code": "EntryNotFound"})
        elif "/tree/" in path:
            folder = path.partition("/tree/")[2].partition("/")[2]
            self._send(200, json.dumps([] if folder else self._entries(files)).encode())
        else:
            siblings = [{"rfilename": name} for name in files]
            self._send(200, json.dumps({"id": "team/data", "sha": COMMIT, "siblings": siblings}).encode())

    def do_HEAD(self):
        self.do_GET()

    def _entries(self, names):
        return [{"type": "file", "path": name, "size": len(self.server.data_files[name]), "oid": "0"} for name in names]

    def _send(self, status, content, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), "X-Repo-Commit": COMMIT, **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def do_POST(self):
        body, reply = self.rfile.read(int(self.headers["Content-Length"])), {}
        repository = f"{self.server.url}/team/model"
        if self.path.endswith("/repos/create"):
            reply = {"url": repository}
        elif "/paths-info/" in self.path:
            reply = self._entries([name for name in self.server.data_files if name in unquote(body.decode())])
        elif "/preupload/" in self.path:
            files = json.loads(body)["files"]
            reply = {
                "files": [{"path": file["path"], "uploadMode": "regular", "shouldIgnore": False} for file in files]
            }
        elif "/commit/" in self.path:
            files = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            self.server.uploads += [(file["path"], base64.b64decode(file["content"])) for file in files]
            reply = {"commitUrl": f"{repository}/commit/{'0' * 40}", "commitOid": "0" * 40}
        self._send(200, json.dumps(reply).encode())

    def log_message(self, *arguments):
        pass
