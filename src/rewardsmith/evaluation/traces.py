"""Keep a model's right completions as chat messages to fine-tune on. This is the work of `rewardsmith generate`."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import xxhash

from rewardsmith.answers.completion import read_completion
from rewardsmith.data.problems import OpenSource, ProblemRef
from rewardsmith.data.splits import Splits
from rewardsmith.data.writing import write_lines
from rewardsmith.environments.environment import tools_of
from rewardsmith.episodes import Episode, Turn
from rewardsmith.errors import InputError
from rewardsmith.evaluation.filtered_data import Output, save, write_folder
from rewardsmith.evaluation.sampling import Sampled, sample_prompts
from rewardsmith.evaluation.shards import Job
from rewardsmith.generation.tool_formats import before_its_calls
from rewardsmith.recipe.load import Recipe
from rewardsmith.rollouts.records import Group
from rewardsmith.runs.files import writing_to
from rewardsmith.wording import pluralize

# What suits GRPO would not suit fine-tuning, so these go back to their defaults.
_KEYS_OF_ONE_METHOD = (
    "learning_rate", "max_steps", "num_train_epochs", "warmup_steps", "warmup_ratio", "loss_type", "save_steps",
    "eval_steps", "eval_strategy", "load_best_model_at_end", "metric_for_best_model", "resume_from_checkpoint",
    "hub_model_id", "push_to_hub", "run_name",
)  # fmt: skip


def traces_of(group: Group) -> list[dict[str, Any]]:
    """Return a group's distinct right episodes, with the highest total first."""
    right = [rollout for rollout in group if rollout.score.correct and rollout.score.reward is not None]
    traces: dict[int, dict[str, Any]] = {}
    for rollout in sorted(right, key=lambda rollout: -(rollout.score.reward or 0)):
        episode = rollout.episode
        has_a_malformed_call = any(call.fault for turn in episode.turns for call in turn.calls)
        if episode.status == "finished" and not has_a_malformed_call:
            messages = _messages_of(episode)
            traces.setdefault(_key_of(messages), {"messages": messages, "reward": rollout.score.reward})
    return list(traces.values())


def _messages_of(episode: Episode) -> list[dict[str, Any]]:
    """Return an episode as chat messages. Assistant messages in the prompt get `weight: 0`, and so no loss."""
    prompt = episode.problem.prompt
    if isinstance(prompt, str):
        prompt = [{"role": "user", "content": prompt}]
    messages = [{**message, "weight": 0} if message["role"] == "assistant" else dict(message) for message in prompt]
    messages += map(_message_of, episode.turns)
    while messages[-1]["role"] != "assistant":
        messages.pop()
    return messages


def _message_of(turn: Turn) -> dict[str, Any]:
    """Return a turn as a message, with reasoning in <think> tags and calls in `tool_calls`, whatever the teacher."""
    if turn.role != "assistant":
        return {"role": turn.role, "content": turn.text} | ({"name": turn.tool} if turn.tool else {})
    completion = read_completion(before_its_calls(turn))
    text = completion.text
    if completion.reasoning and "<think>" not in text:
        text = f"<think>{completion.reasoning.strip()}</think>{completion.response.lstrip()}"
    calls = {"tool_calls": [call.as_json() for call in turn.calls]} if turn.calls else {}
    return {"role": "assistant", "content": text, **calls}


def _key_of(messages: Sequence[Any]) -> int:
    """Hash a trace for deduplication, ignoring differences in white space."""
    plain = [{**message, "content": " ".join(message["content"].split())} for message in messages]
    return xxhash.xxh3_64_intdigest(json.dumps(plain, sort_keys=True).encode())


def generate_traces(job: Job, splits: Splits, most_per_prompt: int, output: Output) -> str:
    """Sample this shard's prompts, and return a summary. The shard that finishes last writes the data set."""
    with writing_to(output.path):
        sampled = sample_prompts(job, splits, output.shards)
        unfinished = sampled.unfinished(output.path)
        if unfinished:
            return unfinished
        records = [sampled.records[problem.id] for problem in sampled.graded]
        solved = sum(bool(record.traces) for record in records)
        unsolved = sum(not record.traces and not record.why for record in records)
        outcomes = [f"{solved:,} solved", f"{unsolved:,} never solved", *sampled.describe_ungraded()]
        summary = f"{pluralize(len(records), 'prompt')}, {job.settings['samples']} samples each: {', '.join(outcomes)}."
        if not solved:
            raise InputError(f"{summary} Try a stronger model, or a larger max_completion_length, with a new output.")

        writer = _TraceWriter(job.recipe, sampled, most_per_prompt)
        written = write_folder(job.recipe, splits, output, writer.write, _keys_for_sft(job.recipe, output.path))
    return f"{summary}{sampled.describe_overlap()} Kept {pluralize(writer.kept, 'trace')}.\n{written}"


class _TraceWriter:
    """Writes at most `most_per_prompt` traces for each prompt, even if several rows repeat it."""

    def __init__(self, recipe: Recipe, sampled: Sampled, most_per_prompt: int) -> None:
        self.recipe = recipe
        self.sampled = sampled
        self.most_per_prompt = most_per_prompt
        self.kept = 0
        self._keys_by_prompt: dict[int, set[int]] = defaultdict(set)

    def write(self, folder: Path, origin: OpenSource) -> bool:
        """Write a source's traces, each with the columns of its row. Return whether there are any."""
        problems = self.sampled.graded.of_table(origin.train).in_row_order()
        schemas = [tool.schema for tool in tools_of(self.recipe.rules.setups[origin.number])]
        tools = {"tools": schemas or None} if schemas or "tools" in origin.train.columns else {}
        rows = ((problem.index, trace | tools) for problem in problems for trace in self._traces_of(problem))
        has_any = any(self.sampled.records[problem.id].traces for problem in problems)
        return save(folder / "train.jsonl", has_any, lambda draft: write_lines(draft, origin.train, rows))

    def _traces_of(self, problem: ProblemRef) -> Iterator[dict[str, Any]]:
        record = self.sampled.records[problem.id]
        taken = self._keys_by_prompt[int(problem.source.index.keys[problem.index])]
        for trace in record.line()["traces"] if record.traces else ():
            key = _key_of(trace["messages"])
            if key not in taken and len(taken) < self.most_per_prompt:
                taken.add(key)
                self.kept += 1
                yield {"messages": trace["messages"]}


def _keys_for_sft(recipe: Recipe, output: Path) -> dict[str, Any]:
    keys: dict[str, Any] = {"method": "sft", "output_dir": f"runs/{output.resolve().name}-sft"}
    if recipe.settings.method == "grpo":
        keys |= {key: None for key in _KEYS_OF_ONE_METHOD if key in recipe.trl and key not in recipe.overrides}
    if recipe.settings.trainer == "async":
        keys["trainer"] = "sync"
    return keys
