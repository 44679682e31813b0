"""Exit codes as a shell reports them, where a process that a signal ended has 128 plus the signal's number."""


def signal_exit_code(number: int) -> int:
    return 128 + number


def shell_exit_code(returncode: int) -> int:
    """Convert the return code of `subprocess`, which is minus the signal's number if a signal ended the process."""
    if returncode < 0:
        return signal_exit_code(-returncode)
    return returncode
