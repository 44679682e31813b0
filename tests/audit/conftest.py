import pytest


@pytest.fixture
def audit(cli, write):
    """Audit these rewards on these rows. `code` is saved as own.py."""

    def audit(rewards, rows=None, *words, code=None, **keys):
        rows = rows or [{"prompt": f"What is {a} + {a + 11}?", "answer": 2 * a + 11} for a in range(30)]
        write("own.py", code or "")
        recipe = {"dataset_name": str(write("rows.jsonl", rows)), "rewards": rewards, **keys}
        status, out, err = cli("audit", "--config", write("recipe.yaml", recipe), *words)
        return status, out + err

    return audit
