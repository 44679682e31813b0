import io
import sys

import pytest

from rewardsmith.progress import Progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream", ["stderr", "stdout"])
def test_the_bar_finds_the_terminal_and_shows_reward_and_time_left(monkeypatch, stream):
    terminal = Terminal()
    monkeypatch.setattr(sys, stream, terminal)
    with Progress("Training", 4) as progress:
        progress.advance(1)
        progress.show("reward 0.500")
    assert all(piece in terminal.getvalue() for piece in ("━", "1/4", "reward 0.500", " left"))
