"""The built-in `sql` tool, with which an episode explores its row's database."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rewardsmith.environments.calls import ToolError
from rewardsmith.environments.options import ToolOptions
from rewardsmith.environments.tools import check_argument_names, sandbox_of
from rewardsmith.episodes import ToolSpec
from rewardsmith.errors import InputError, Unavailable
from rewardsmith.sandbox.jobs import MB, SandboxError
from rewardsmith.sql.databases import Databases, open_databases

_QUERY = {"type": "string", "description": "One SQLite query, which only reads."}
_FUNCTION = {
    "name": "sql",
    "description": "Run a query on the database, and return its first rows.",
    "parameters": {"type": "object", "properties": {"query": _QUERY}, "required": ["query"]},
}


@dataclass(frozen=True)
class SqlTool:
    """A fenced query does not call it, since that is how the model gives its final answer."""

    options: ToolOptions
    timeout_s: float
    row: Mapping[str, Any]
    spec = ToolSpec({"type": "function", "function": _FUNCTION})
    has_state = False

    def prepare(self) -> Databases:
        if not self.options.databases:
            raise InputError("it needs `databases`, a folder of SQLite files. Set that here, or on an `sql` reward.")
        sandbox_of(self.options)
        return open_databases(self.options.databases)

    def run(self, arguments: Mapping[str, Any]) -> str:
        check_argument_names(self.spec, arguments)
        try:
            databases = self.prepare()
            file = databases.find(self.row.get("db_id"))
            if not file:
                raise Unavailable(f"{databases.path} has no database {self.row.get('db_id')!r}")
            request = file, {"query": str(arguments["query"]), "shows": True}
            (result,) = databases.run([request], sandbox_of(self.options), self.timeout_s, self.options.memory_mb * MB)
        except (SandboxError, InputError) as error:
            raise Unavailable(f"the sql tool's sandbox failed: {error}") from None
        if "error" in result:
            raise ToolError(f"the query failed: {result['error']}")
        return str(result["text"])

    def close(self) -> None:
        """It holds nothing."""
