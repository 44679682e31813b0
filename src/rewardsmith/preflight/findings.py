"""Collect what the checks find: errors, warnings, facts to print, and what could not be checked."""

from rewardsmith.errors import Faults


class Findings(Faults):
    """What the checks have found. An error stops a run. A warning does not, since the recipe may mean it."""

    def __init__(self) -> None:
        super().__init__()
        self.warnings: list[str] = []
        self.facts: list[str] = []
        self.skipped: list[str] = []
        """What could not be checked, because of an error."""

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
