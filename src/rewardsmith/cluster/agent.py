"""Run one node's `accelerate launch` for a launch plan: `python -m rewardsmith.cluster.agent ARGUMENTS`.

The agent tells pre-emption from a crash, which a rank cannot. SLURM sends SIGTERM to every process of a step, and so to
the agent. After a crash, torchrun sends it to the other ranks alone.
"""

import os
import signal
import subprocess
import sys

from rewardsmith.cluster.exit_codes import shell_exit_code
from rewardsmith.cluster.stop_file import StopFile

_FROM_SLURM = [signal.SIGTERM, signal.SIGUSR1]


def main() -> int:
    stop_file = StopFile.of_this_launch()
    assert stop_file, "a launch plan names it"
    # On a signal, torchrun gives its ranks 30 s to end. So it must not notice one, and it replaces any handler. It
    # inherits this block, as do the ranks, which lift it once they can save.
    signal.pthread_sigmask(signal.SIG_BLOCK, _FROM_SLURM)
    node = os.environ.get("SLURM_NODEID", "0")
    command = [sys.executable, "-m", "accelerate.commands.launch", "--machine_rank", node, *sys.argv[1:]]
    with subprocess.Popen(command) as launcher:
        signal.signal(signal.SIGTERM, lambda *_: stop_file.note_ending("terminated"))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    if launcher.returncode:
        stop_file.note_ending("crashed")  # Before srun sees this exit, and terminates the other nodes.
    return shell_exit_code(launcher.returncode)


if __name__ == "__main__":
    sys.exit(main())
