"""A recipe's `tools:`, and the rules by which its episodes are played."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, PositiveFloat, PositiveInt

from rewardsmith.answers.completion import Layout
from rewardsmith.episodes import Problem
from rewardsmith.errors import suggest
from rewardsmith.options import Location, Options, typed
from rewardsmith.sandbox.choose import LocalChoice
from rewardsmith.user_code.loading import Reference

BUILT_IN_TOOLS = ("python", "sql")


class ToolOptions(Options):
    """One tool, under `tools:`."""

    function: Reference | None = None
    """`file.py:name` or `package.module:name`. A built-in tool has none."""
    timeout_s: PositiveFloat | None = None
    """Seconds for one call. Default: `tool_timeout_s`."""
    memory_mb: PositiveInt = 1024
    """A built-in tool's memory."""
    sandbox: LocalChoice = "auto"
    """Where a built-in tool runs."""
    databases: Location | None = None
    """For `sql`: a folder of SQLite files. Default: that of the `sql` reward."""


def _as_mapping(tools: Any) -> Any:
    """Write out the short forms: a list of names and functions, a name with no options, and `name: off`."""
    if isinstance(tools, str):
        tools = [tools]
    if isinstance(tools, list) and all(isinstance(item, str) for item in tools):
        tools = {item.rpartition(":")[2]: item if ":" in item else None for item in tools}
    if not isinstance(tools, dict):
        return tools or {}
    written_out: dict[str, Any] = {}
    for name, options in tools.items():
        if options is None or typed(options) is True:
            written_out[name] = {}
        elif typed(options) is not False:
            written_out[name] = {"function": options} if isinstance(options, str) else options
    return written_out


def _check_names(tools: dict[str, ToolOptions]) -> dict[str, ToolOptions]:
    for name, options in tools.items():
        if not options.function and name not in BUILT_IN_TOOLS:
            raise ValueError(
                f"no built-in tool is named {name!r}. {suggest(name, BUILT_IN_TOOLS)} For one of your own, add "
                "`function: file.py:name`."
            )
        if not (name.isascii() and name.replace("-", "_").isidentifier()):
            raise ValueError(f"the model calls {name!r} by that name. Use letters, digits, _ and - only.")
        if options.function and (options.memory_mb, options.sandbox) != (ToolOptions().memory_mb, "auto"):
            raise ValueError(f"{name} runs in the trainer's own process. Remove its `sandbox` and `memory_mb`.")
    return tools


Tools = Annotated[dict[str, ToolOptions], BeforeValidator(_as_mapping), AfterValidator(_check_names)]


@dataclass(frozen=True)
class Setup:
    """The tools and the environment of one data source. With neither, each of its episodes is one turn."""

    tools: Mapping[str, ToolOptions] = field(default_factory=dict)
    environment: str | None = None

    def __bool__(self) -> bool:
        return bool(self.tools or self.environment)

    @property
    def references(self) -> dict[str, str]:
        """The user's functions and class, each under its key in the recipe."""
        found = {f"tools.{name}": tool.function for name, tool in self.tools.items() if tool.function}
        if self.environment:
            found["environment"] = self.environment
        return found


@dataclass(frozen=True)
class Rules:
    """How episodes are played and read. The limits are the recipe's keys of the same names."""

    layout: Layout
    setups: Sequence[Setup]
    """One for each data source."""
    max_completion_length: int
    max_episode_length: int
    max_turns: int
    max_tool_calls: int
    max_tool_output: int
    max_episode_s: float
    tool_timeout_s: float

    @property
    def has_several_turns(self) -> bool:
        return any(self.setups)

    def setup_of(self, problem: Problem) -> Setup:
        return self.setups[problem.source]
