"""Keep strangers off a vLLM server that we start: whoever can reach it could otherwise replace its weights.

vLLM's own `--api-key` leaves the routes for weights open, and TRL's clients send no key. But they do send the password
of a URL, as HTTP basic authentication. So the server is started with the middleware below, and its URL has a password.
"""

import os
import secrets
from base64 import b64encode
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

PASSWORD_VARIABLE = "REWARDSMITH_VLLM_PASSWORD"
"""It carries the password to the server and the trainer. A command line would show it to every user of a node."""
MIDDLEWARE = f"{__name__}.RequirePassword"
_USER = "rewardsmith"

_Scope = MutableMapping[str, Any]


def new_password() -> str:
    return secrets.token_hex(24)


def url_with_password(host: str, port: int, password: str) -> str:
    return f"http://{_USER}:{password}@{host}:{port}"


class RequirePassword:
    """ASGI middleware that answers 401 to any request without the password, except the health check."""

    def __init__(self, app: Callable[[_Scope, Any, Any], Awaitable[None]]) -> None:
        self.app = app
        credentials = f"{_USER}:{os.environ[PASSWORD_VARIABLE]}"
        self.expected = b"Basic " + b64encode(credentials.encode())

    async def __call__(self, scope: _Scope, receive: Any, send: Any) -> None:
        if self._is_allowed(scope):
            await self.app(scope, receive, send)
        elif scope["type"] == "http":
            await send({"type": "http.response.start", "status": 401, "headers": []})
            await send({"type": "http.response.body", "body": b"This server needs the password of its launch."})
        else:
            await send({"type": "websocket.close"})

    def _is_allowed(self, scope: _Scope) -> bool:
        if scope["type"] == "lifespan" or scope["path"] == "/health":
            return True
        return secrets.compare_digest(dict(scope["headers"]).get(b"authorization", b""), self.expected)
