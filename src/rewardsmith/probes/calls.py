"""Write the calls that a check or an audit pretends the model made."""

from collections.abc import Mapping
from typing import Any

from rewardsmith.episodes import ToolCall, ToolSpec, Turn
from rewardsmith.generation.tool_formats import written_plainly

A_RESULT = "(what the tool returns)"
_EXAMPLES: Mapping[str, Any] = {"integer": 1, "number": 1.5, "boolean": True, "array": [], "object": {}}


def calling(tool: ToolSpec, text: str = "...") -> Turn:
    """Return a turn that calls the tool, with `text` wherever it takes some."""
    if tool.fence:
        text = f"print({text!r})"
    required = tool.schema["function"]["parameters"].get("required", ())
    call = ToolCall(tool.name, {name: _example(tool.parameters[name], text) for name in required})
    return Turn(written_plainly(call, tool), calls=[call])


def exchange(tool: ToolSpec, text: str = "...", result: str = A_RESULT) -> list[Turn]:
    """Return a call and its result. The tool is not run."""
    return [calling(tool, text), Turn(result, "tool", tool=tool.name)]


def _example(schema: Mapping[str, Any], text: str) -> Any:
    if schema.get("enum"):
        return schema["enum"][0]
    kind = schema.get("type")
    return _EXAMPLES.get(kind[0] if isinstance(kind, list) else str(kind), text)
