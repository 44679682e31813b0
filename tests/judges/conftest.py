import re
import threading
import time

import pytest

CAPITALS = {
    "France": "Paris", "Spain": "Madrid", "Italy": "Rome", "Japan": "Tokyo", "Egypt": "Cairo", "Peru": "Lima",
    "Kenya": "Nairobi", "Norway": "Oslo", "Cuba": "Havana", "Greece": "Athens", "Canada": "Ottawa", "Iran": "Tehran",
}  # fmt: skip


class StandIn:
    """A judge on the scripted server. `decide` gets the quoted response and the whole question, and gives a reply."""

    def __init__(self, server):
        self.server = server
        self.decide = lambda response, question: verdict(f"Reference answer: {response}\n" in question)
        self.fault = lambda response: None
        server.answer = lambda request: self.decide(response_in(request), request["messages"][-1]["content"])
        server.fault = lambda request: self.fault(response_in(request))
        self.at_once = self.most_at_once = 0

    def keys(self, **keys):
        return {"type": "llm_judge", "model": "judge", "endpoint": self.server.url} | keys

    @property
    def responses(self):
        return [response_in(request) for request in self.server.requests]

    def take(self, seconds):
        lock = threading.Lock()

        def delay():
            with lock:
                self.at_once += 1
                self.most_at_once = max(self.most_at_once, self.at_once)
            time.sleep(seconds)
            with lock:
                self.at_once -= 1

        self.server.delay = delay


def verdict(is_yes):
    return f"I compared them.\nVerdict: {'yes' if is_yes else 'no'}"


def response_in(request):
    return re.search(r"\[Response (\w+)\]\n(.*)\n\[End of response \1\]", request["messages"][-1]["content"], re.S)[2]


@pytest.fixture
def judge(server, monkeypatch):
    monkeypatch.setattr("rewardsmith.judges.served.BACKOFF_S", (0.001,) * 3)
    return StandIn(server)


@pytest.fixture
def says():
    return verdict


@pytest.fixture
def capitals():
    return [{"prompt": f"What is the capital of {land}?", "answer": city} for land, city in CAPITALS.items()]
