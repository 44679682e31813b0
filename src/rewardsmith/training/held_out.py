"""Measure the model that is being trained, on held-out or validation prompts."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from accelerate.utils import gather_object

from rewardsmith.evaluation.figures import Attempts, figure_names, summarize
from rewardsmith.rewards.signal import Result
from rewardsmith.training.callbacks import progress_of
from rewardsmith.training.keeping import RunKeeper


def measure(
    trainer: RunKeeper, problems: Sequence[int], samples: int, title: str, between_batches: Callable[[], None]
) -> dict[str, Any]:
    """`problems` are indices into the grader's list. Every rank must call this."""
    with _apart_from_training(trainer), progress_of(title, len(problems) * (samples + 1), trainer.args) as progress:

        def advance(count: int) -> None:
            progress.advance(count)
            between_batches()

        sampled = _results(trainer, problems, samples, advance, greedy=False)
        greedy = _results(trainer, problems, 1, advance, greedy=True)
    attempts = [
        Attempts(trainer.grader.problems[index].task, sampled[at * samples : (at + 1) * samples], greedy[at])
        for at, index in enumerate(problems)
    ]
    return {"step": trainer.state.global_step, **summarize(attempts, figure_names(trainer.grader.signal, [samples]))}


def _results(
    trainer: RunKeeper, problems: Sequence[int], repeats: int, advance: Callable[[int], None], greedy: bool
) -> list[Result]:
    args, grader = trainer.args, trainer.grader
    per_rank = max(trainer.completions_at_once // repeats, 1)
    # Weights stay those of step 0, so that a mean reward is comparable before and after.
    context = grader.context(trainer_state=trainer.state)
    results: list[Result] = []
    for start in range(0, len(problems), per_rank * args.world_size):
        batch = list(problems[start : start + per_rank * args.world_size])
        # Sharded ranks generate in lockstep, so a short batch is padded until each has as much to do.
        padded = batch + batch[-1:] * (-len(batch) % args.world_size)
        share = len(padded) // args.world_size
        mine = [index for index in padded[args.process_index * share :][:share] for _ in range(repeats)]
        ids = trainer.generate_ids([grader.problems[index].prompt for index in mine], repeats, greedy)
        results += gather_object(grader.grade(mine, ids, repeats, context)[1])[: len(batch) * repeats]
        advance(len(batch) * repeats)
    return results


@contextmanager
def _apart_from_training(trainer: RunKeeper) -> Iterator[None]:
    """Draw from random streams of its own, so that training is the same whether or not this ran before it."""
    device = trainer.args.device
    python_state, was_training = random.getstate(), trainer.model.training
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        torch.manual_seed(trainer.args.seed + trainer.args.process_index)
        trainer.model.eval()
        yield
    trainer.model.train(was_training)
    random.setstate(python_state)
