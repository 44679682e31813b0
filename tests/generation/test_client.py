"""What the HTTP client sends. Its retries are tested through `eval`, in tests/evaluation."""

from rewardsmith.generation.client import Client


def test_without_a_key_nothing_from_the_environment_is_sent(server, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "private-value")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: private-value")
    reply = Client(server.url, api_key="").post("completions", {"model": "good", "prompt": "1 + 2"})
    (request,) = server.requests
    assert (reply["choices"][0]["text"], request["key"]) == ("3", None)
    assert "private-value" not in request["headers"]
