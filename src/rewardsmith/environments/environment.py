"""What answers the model within one episode. It sees messages, and never tokens.

A turn with calls goes to the tools. Any other goes to the `step` of the user's class or, without one, ends the episode.
"""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, NamedTuple

from rewardsmith.answers.completion import message_text, read_completion
from rewardsmith.background import in_background
from rewardsmith.environments.calls import ToolError
from rewardsmith.environments.options import Rules, Setup
from rewardsmith.environments.python_tool import PythonTool
from rewardsmith.environments.sql_tool import SqlTool
from rewardsmith.environments.tools import FunctionTool, Tool, load_tool
from rewardsmith.environments.user_class import MethodTool, UsersEnvironment, form_of
from rewardsmith.episodes import Payment, Problem, Prompt, ToolCall, ToolSpec, Turn
from rewardsmith.errors import Faults, InputError

_BUILT_IN: dict[str, type[PythonTool | SqlTool]] = {"python": PythonTool, "sql": SqlTool}


class Step(NamedTuple):
    replies: Sequence[Turn]
    done: bool


class Environment:
    """Its methods raise Unavailable if a sandbox or a service is down. Any other failure is a reply to the model."""

    def __init__(self, problem: Problem, rules: Rules) -> None:
        self.problem = problem
        self.rules = rules
        self._tools: dict[str, Tool] = {}
        self._users: UsersEnvironment | None = None
        self._open_tools = ExitStack()
        self._open_object = ExitStack()

    @property
    def tools(self) -> list[ToolSpec]:
        return [tool.spec for tool in self._tools.values()]

    @property
    def instance(self) -> Any:
        return self._users and self._users.instance

    @property
    def misshapen(self) -> str | None:
        return self._users.misshapen if self._users else None

    def reset(self) -> Prompt:
        """Return what the model is shown first. As in TRL, the class's text is added to the last message."""
        problem, setup = self.problem, self.rules.setup_of(self.problem)
        for name, options in setup.tools.items():
            timeout_s = options.timeout_s or self.rules.tool_timeout_s
            if options.function:
                self._tools[name] = FunctionTool(load_tool(name, options.function), problem.row, timeout_s)
            else:
                self._tools[name] = built_in = _BUILT_IN[name](options, timeout_s, problem.row)
                self._open_tools.callback(built_in.close)
        if not setup.environment:
            return problem.prompt

        users = UsersEnvironment(setup.environment, self.rules.tool_timeout_s)
        self._users = self._open_object.enter_context(closing(users))
        for name, signature in users.form.tools.items():
            self._tools[name] = MethodTool(users, signature, problem.row)
        text = users.reset(problem, self.rules.max_episode_s)
        if isinstance(problem.prompt, str):
            return problem.prompt + text
        *earlier, last = problem.prompt
        return [*earlier, {**last, "content": message_text(last) + text}]

    def step(self, turn: Turn) -> Step:
        if turn.calls:
            return Step(self._results(turn.calls), done=False)
        if not (self._users and self._users.form.has_step):
            return Step([], done=True)
        response = read_completion(turn.text, starts_in_reasoning=turn.opened).response
        try:
            observation, done = self._users.step(response.strip())
        except ToolError as error:
            return Step([Turn(self._shortened(f"Error: {error}"), "user", is_error=True)], done=False)
        return Step([Turn(self._shortened(observation), "user")] if observation or not done else [], done)

    def payment(self) -> Payment | None:
        return self._users.payment() if self._users else None

    def close_tools(self) -> None:
        """The user's object stays open, since a reward function may still read it."""
        self._open_tools.close()

    def close(self) -> None:
        self.close_tools()
        self._open_object.close()

    def _results(self, calls: Sequence[ToolCall]) -> list[Turn]:
        """Run a turn's calls. Those of tools without state run beside the others."""
        started = {}
        for index, call in enumerate(calls):
            if len(calls) > 1 and call.name in self._tools and not self._tools[call.name].has_state:
                started[index] = in_background(partial(self._result, call))
        in_order = {index: self._result(call) for index, call in enumerate(calls) if index not in started}
        return [in_order.get(index) or started[index].result() for index in range(len(calls))]

    def _result(self, call: ToolCall) -> Turn:
        try:
            if call.fault:
                raise ToolError(call.fault)
            if call.name not in self._tools:
                raise ToolError(f"there is no tool {call.name!r:.80}. Choose from: {', '.join(self._tools)}.")
            return Turn(self._shortened(self._tools[call.name].run(call.arguments)), "tool", tool=call.name)
        except ToolError as error:
            name = call.name if call.name in self._tools else "unknown"  # A template may write it as it is.
            return Turn(self._shortened(f"Error: {error}"), "tool", tool=name, is_error=True)

    def _shortened(self, text: str) -> str:
        """Keep the start and the end, where an error's message is. A tokenizer refuses lone surrogates."""
        limit = self.rules.max_tool_output
        if len(text) > limit:
            tail = limit // 2
            notice = f"\n[... shortened: {len(text) - limit:,} characters are left out ...]\n"
            text = text[: limit - tail] + notice + text[len(text) - tail :]
        return text.encode(errors="replace").decode()


def tools_of(setup: Setup) -> list[ToolSpec]:
    """Return what the model is told of the tools, without starting an episode."""
    specs = []
    for name, options in setup.tools.items():
        specs.append(load_tool(name, options.function).signature.spec if options.function else _BUILT_IN[name].spec)
    if setup.environment:
        specs += [signature.spec for signature in form_of(setup.environment).tools.values()]
    return specs


def prepare(setup: Setup, where: str) -> None:
    """Load the tools and the class, so that a fault shows before training starts. `where` starts each message."""
    with Faults() as faults:
        for name, options in setup.tools.items():
            try:
                if options.function:
                    load_tool(name, options.function)
                else:
                    _BUILT_IN[name](options, 1.0, {}).prepare()
            except InputError as error:
                faults.add(f"{where}tools.{name}: {error}")
        try:
            methods = form_of(setup.environment).tools if setup.environment else {}
        except InputError as error:
            raise InputError(f"{where}environment: {error}") from None
        for name in methods.keys() & setup.tools.keys():
            faults.add(f"{where}tools.{name}: the environment has a tool of this name too. Rename one.")
