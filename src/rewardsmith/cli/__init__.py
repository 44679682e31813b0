"""The `rewardsmith` command. Each subcommand imports what it needs when it runs, so that the others start fast."""

import logging
import os
import signal
import sys
import time
import traceback
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from rewardsmith.cli import (
    audit,
    check,
    eval,
    export,
    filter,
    generate,
    init,
    launch,
    report,
    rewards,
    schema,
    score,
    synth,
    train,
)
from rewardsmith.cli.streams import redacted_output
from rewardsmith.errors import RefusalError, ReportedError, each_error, explaining_a_full_disk, printable

_WAIT_FOR_RANK_0_S = 5
_TAKES_OVERRIDES = {"allow_extra_args": True, "ignore_unknown_options": True}
# TRL reports each trainer that it builds to the Hub, and datasets each data set that it loads.
_NO_TELEMETRY = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}

# Help drawn by rich would take twice as long to appear.
app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command()(init.init)
app.command(context_settings=_TAKES_OVERRIDES)(train.train)
app.command(context_settings=_TAKES_OVERRIDES)(launch.launch)
app.command(context_settings=_TAKES_OVERRIDES)(check.check)
app.command(context_settings=_TAKES_OVERRIDES)(audit.audit)
app.command(context_settings=_TAKES_OVERRIDES)(score.score)
app.command("eval", context_settings=_TAKES_OVERRIDES)(eval.evaluate)
app.command("filter", context_settings=_TAKES_OVERRIDES)(filter.filter_)
app.command(context_settings=_TAKES_OVERRIDES)(generate.generate)
app.command()(export.export)
app.command()(report.report)
app.command()(synth.synth)
app.command()(rewards.rewards)
app.command()(schema.schema)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"rewardsmith {version('rewardsmith')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """GRPO training from a YAML recipe."""


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because a progress bar replaces sys.stderr while it runs.
        print(printable(record.getMessage()), file=sys.stderr, flush=True)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one subcommand. The exit code is 1 for an error, and 2 for a refusal, such as a failed audit."""
    for name, value in _NO_TELEMETRY.items():
        os.environ.setdefault(name, value)
    is_under_accelerate_launch = "ACCELERATE_MIXED_PRECISION" in os.environ
    if not is_under_accelerate_launch:
        _run(arguments)
        return

    from rewardsmith.cluster.launcher import outlasting_the_launcher

    with outlasting_the_launcher():
        _run(arguments)


def _run(arguments: Sequence[str] | None) -> None:
    log = logging.getLogger("rewardsmith")
    log.handlers = [_StderrHandler()]
    log.propagate = False
    log.setLevel(logging.INFO)
    with redacted_output():
        _run_reporting_errors(arguments, log)


def _run_reporting_errors(arguments: Sequence[str] | None, log: logging.Logger) -> None:
    try:
        with explaining_a_full_disk():
            app(arguments, prog_name="rewardsmith")
    except ReportedError as error:
        _exit_with_errors(each_error(error), log)
    except SystemExit as exit_:
        # The parser gives 2 for a usage error. Here 2 is kept for a refusal, such as a failed audit.
        sys.exit(1 if exit_.code == 2 else exit_.code)
    except Exception:
        log.error("%s", traceback.format_exc())  # Python's own report would not be redacted.
        sys.exit(1)


def _exit_with_errors(errors: Sequence[ReportedError], log: logging.Logger) -> NoReturn:
    if os.environ.get("RANK", "0") != "0":
        # If rank 0 has the same error, the launcher ends this process before it can repeat it.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        time.sleep(_WAIT_FOR_RANK_0_S)
    exit_code = 2
    for error in errors:
        if isinstance(error, RefusalError):
            log.error("refused: %s", error)
        else:
            log.error("error: %s", error)
            exit_code = 1
    sys.exit(exit_code)
