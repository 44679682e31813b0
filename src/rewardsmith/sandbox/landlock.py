"""Landlock for files and seccomp for the rest. It needs no namespaces, and lets a program start no process."""

import os
import struct

from rewardsmith.sandbox import linux
from rewardsmith.sandbox.isolation import DEVICES, Isolation
from rewardsmith.sandbox.jobs import Limits

_CREATE_RULESET, _ADD_RULE = 444, 445
_ASK_VERSION = _PATH_BENEATH = 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_FIRST_VERSION_RIGHTS = (1 << 13) - 1
_MOVE_BETWEEN_FOLDERS = 1 << 13


class Landlock(Isolation):
    name = "landlock"

    def enter(self) -> None:
        version = linux.call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
        super().enter()
        everything = _FIRST_VERSION_RIGHTS | (_MOVE_BETWEEN_FOLDERS if version > 1 else 0)
        self.ruleset = linux.call("syscall", _CREATE_RULESET, struct.pack("Q", everything), 8, 0)
        self._allow(self.folder, everything)
        for device in DEVICES:
            self._allow(device, _READ_FILE | _WRITE_FILE)
        for path in self.readable:
            self._allow(path, _EXECUTE | _READ_FILE | (_READ_DIR if os.path.isdir(path) else 0))
        linux.drop_capabilities()
        linux.load_filter(self.worker_filter)

    def confine(self, limits: Limits) -> None:
        super().confine(limits)
        linux.call("syscall", linux.LANDLOCK_RESTRICT_SELF, self.ruleset, 0)
        linux.load_filter(self.job_filter)

    def _allow(self, path: str, rights: int) -> None:
        descriptor = os.open(path, os.O_PATH)
        linux.call("syscall", _ADD_RULE, self.ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)
