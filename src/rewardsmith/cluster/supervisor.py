"""Carry out a launch plan: start the server, then the trainer; pass on a request to stop; requeue."""

import logging
import os
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from rewardsmith.cluster.access import PASSWORD_VARIABLE, new_password
from rewardsmith.cluster.allocation import is_preempted, requeue
from rewardsmith.cluster.exit_codes import shell_exit_code, signal_exit_code
from rewardsmith.cluster.launcher import stop_signals
from rewardsmith.cluster.plan import LaunchPlan, Server
from rewardsmith.cluster.processes import POLL_S, server_failure, started, wait_until_ready
from rewardsmith.errors import InputError
from rewardsmith.runs.folder import RunFolder

log = logging.getLogger(__name__)

_SIGNAL_SKEW_S = 2
"""How much later than the server a rank may act on the same signal."""


class Supervisor:
    """Runs the processes of a launch plan. It listens for signals from the moment that it is made."""

    def __init__(self) -> None:
        self.signals: list[int] = []
        for number in stop_signals():
            signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, frame: object) -> None:
        """Record a request to save and stop. A repeated SIGINT or SIGTERM stops at once."""
        # Under SLURM, pre-emption may send SIGTERM twice, and a hung job is killed anyway.
        may_force_a_stop = number == signal.SIGINT or (number == signal.SIGTERM and "SLURM_JOB_ID" not in os.environ)
        if may_force_a_stop and number in self.signals:
            raise KeyboardInterrupt
        self.signals.append(number)

    def run(self, plan: LaunchPlan) -> int:
        """Run a plan until its trainer ends, and return the exit code. A job that was stopped early is requeued."""
        try:
            plan.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"output_dir: cannot write to {plan.folder}: {error.strerror}. Choose another.") from None
        plan.stop_file.remove()
        with ExitStack() as running:
            running.callback(plan.stop_file.remove)
            code = self._serve_and_train(plan, running)
            if code == 0 and _is_finished(plan.folder):
                return 0
            # A trainer that is asked to stop saves, and exits with 0. SIGTERM may also end srun or the server first.
            was_stopped = (code == 0 and plan.stop_file.is_requested) or self._is_terminated(plan)
        if not was_stopped:
            return code or 1
        if plan.job and signal.SIGINT not in self.signals:
            log.info("The run is not finished. Requeueing job %d, unless it is being cancelled.", plan.job)
            if requeue(plan.job):
                return 0
        first_signal = self.signals[0] if self.signals else signal.SIGTERM
        return code or signal_exit_code(first_signal)

    def _serve_and_train(self, plan: LaunchPlan, running: ExitStack) -> int:
        """Start the processes on `running`, and return the trainer's exit code."""
        log_file = plan.folder / "vllm.log"
        server = None
        secret = {}
        if plan.server:
            secret = {PASSWORD_VARIABLE: new_password()}
            output = running.enter_context(log_file.open("ab"))
            server = running.enter_context(started(plan.server.command, secret, output))
            if not self._wait_for(plan.server, server, plan, log_file):
                return signal_exit_code(signal.SIGTERM)
        trainer = running.enter_context(started(plan.trainer, secret))
        while trainer.poll() is None:
            if self.signals and not plan.stop_file.is_requested:
                log.info("%s: saving at the end of this step.", signal.Signals(self.signals[0]).name)
                plan.stop_file.request()
            if server and server.poll() is not None:
                time.sleep(_SIGNAL_SKEW_S)
                if not self._is_terminated(plan):
                    raise server_failure(f"exited with {server.returncode} during training", log_file)
                server = None  # The trainer may yet finish its step without it.
            time.sleep(POLL_S)
        return shell_exit_code(trainer.returncode)

    def _wait_for(self, server: Server, process: subprocess.Popen[bytes], plan: LaunchPlan, log_file: Path) -> bool:
        """Wait until the server is ready. Return False if the job is terminated first."""
        log.info("Waiting up to %g s for vLLM at %s. Its log is %s.", server.deadline_s, server.url, log_file)

        def is_called_off() -> bool:
            if signal.SIGINT in self.signals:
                raise KeyboardInterrupt
            if signal.SIGTERM in self.signals or signal.SIGHUP in self.signals:
                return True
            return process.returncode is not None and self._is_terminated(plan)

        return wait_until_ready(server.url, process, server.deadline_s, log_file, is_called_off)

    def _is_terminated(self, plan: LaunchPlan) -> bool:
        """Return whether the job is being ended from outside, by SIGTERM on any node or by pre-emption."""
        is_signalled = signal.SIGTERM in self.signals or plan.stop_file.was_terminated
        return is_signalled or bool(plan.job and is_preempted(plan.job))


def _is_finished(folder: Path) -> bool:
    info = RunFolder(folder).read_info() or {}
    return bool(info.get("finished"))
