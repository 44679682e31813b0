"""The back end for `sandbox: unsafe`, which applies the limits and isolates nothing."""

from rewardsmith.sandbox.isolation import Isolation


class Unsafe(Isolation):
    """A program can read, write and connect to everything that the trainer can."""

    name = "unsafe"
    uses_seccomp = False
