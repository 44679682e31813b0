"""The back end that restricts a program's files with Landlock, and all else with seccomp."""

import os
import struct

from rewardsmith.sandbox import linux
from rewardsmith.sandbox.isolation import DEVICES, Isolation
from rewardsmith.sandbox.jobs import Limits

# These system calls go by number, because the C library has no functions for them.
_CREATE_RULESET = 444
_ADD_RULE = 445

_ASK_VERSION = 1
_PATH_BENEATH = 1

# Access rights, as bits.
_EXECUTE = 1 << 0
_WRITE_FILE = 1 << 1
_READ_FILE = 1 << 2
_READ_DIR = 1 << 3
_FIRST_VERSION_RIGHTS = (1 << 13) - 1
_MOVE_BETWEEN_FOLDERS = 1 << 13


class Landlock(Isolation):
    """This back end needs no namespaces, and lets a program start no process."""

    name = "landlock"

    def enter(self) -> None:
        version = linux.call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
        super().enter()
        all_rights = _FIRST_VERSION_RIGHTS
        if version > 1:
            all_rights |= _MOVE_BETWEEN_FOLDERS
        attributes = struct.pack("Q", all_rights)
        self.ruleset = linux.call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
        self._allow(self.folder, all_rights)
        for device in DEVICES:
            self._allow(device, _READ_FILE | _WRITE_FILE)
        for path in self.readable:
            self._allow_reading(path)
        linux.drop_capabilities()
        linux.load_filter(self.worker_filter)

    def confine(self, limits: Limits) -> None:
        super().confine(limits)
        linux.call("syscall", linux.LANDLOCK_RESTRICT_SELF, self.ruleset, 0)
        linux.load_filter(self.job_filter)

    def _allow_reading(self, path: str) -> None:
        """Landlock can only grant. So a folder that holds something hidden is granted entry by entry."""
        real_path = os.path.realpath(path)
        if not os.path.exists(path) or any(f"{real_path}/".startswith(f"{hidden}/") for hidden in self.hidden):
            return
        if not os.path.isdir(path):
            self._allow(path, _EXECUTE | _READ_FILE)
        elif not any(hidden.startswith(f"{real_path}/") for hidden in self.hidden):
            self._allow(path, _EXECUTE | _READ_FILE | _READ_DIR)
        else:
            self._allow(path, _READ_DIR)
            for entry in os.scandir(path):
                if not entry.is_symlink():  # Its target is granted where it lies, or not at all.
                    self._allow_reading(entry.path)

    def _allow(self, path: str, rights: int) -> None:
        """Grant jobs these rights on the path and on everything under it."""
        descriptor = os.open(path, os.O_PATH)
        linux.call("syscall", _ADD_RULE, self.ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)
