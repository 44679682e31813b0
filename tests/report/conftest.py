import shutil

import code_grading
import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    program = (
        shutil.which("chromium") or shutil.which("google-chrome") or code_grading.missing("Chromium is not installed")
    )
    with sync_playwright() as playwright:
        # Chromium itself then looks up no host either.
        yield playwright.chromium.launch(executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


@pytest.fixture
def open_page(browser):
    """At the end, it checks that the page had no error, showed no dialog and asked for nothing."""
    events = []

    def open_page(path, width=1400, **device):
        page = browser.new_page(viewport={"width": width, "height": 900}, offline=True, **device)
        page.on(
            "request", lambda request: request.url.startswith((path.as_uri(), "about:")) or events.append(request.url)
        )
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: events.append(what))
        page.goto(path.as_uri())
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert events == []


@pytest.fixture
def report(cli, tmp_path, open_page):
    def report(*runs, **window):
        code, _, err = cli("report", *runs, "-o", tmp_path / "pages/report.html")
        assert code == 0, err
        return open_page(tmp_path / "pages/report.html", **window)

    return report
