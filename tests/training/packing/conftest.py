import logging

import pytest


@pytest.fixture
def said(caplog, monkeypatch):
    """Return the lines that rewardsmith has logged."""
    monkeypatch.setattr(logging.getLogger("rewardsmith"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("rewardsmith"), "propagate", False)
    caplog.set_level(logging.INFO, "rewardsmith")
    return lambda: [record.getMessage() for record in caplog.records if record.name.startswith("rewardsmith")]
