"""What a reward is told about the batch that it grades."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class TrainerState:
    """What a user's function gets as `trainer_state` where no trainer runs.

    It has every field of transformers' class of this name, which cannot be imported without torch.
    """

    global_step: int = 0
    max_steps: int = 1
    epoch: float = 0.0
    num_train_epochs: int = 1
    logging_steps: int = 500
    eval_steps: int = 500
    save_steps: int = 500
    train_batch_size: int | None = None
    num_input_tokens_seen: int = 0
    total_flos: float = 0
    log_history: list[dict[str, float]] = field(default_factory=list)
    best_metric: float | None = None
    best_global_step: int | None = None
    best_model_checkpoint: str | None = None
    is_local_process_zero: bool = True
    is_world_process_zero: bool = True
    is_hyper_param_search: bool = False
    trial_name: str | None = None
    trial_params: dict[str, Any] | None = None
    stateful_callbacks: dict[str, Any] = field(default_factory=dict)


def _discard_metric(name: str, value: float) -> None:
    """Outside a training step, metrics go nowhere."""


@dataclass(frozen=True)
class Context:
    max_completion_length: int
    state: Any = field(default_factory=TrainerState)
    """The running trainer's own state, or else a TrainerState."""
    log_metric: Callable[[str, float], None] = _discard_metric
    concurrent: bool = True
    """Whether slow rewards may grade at the same time."""
    initial_weights: bool = False
    """Weigh the rewards as at step 0, so that a mean reward is comparable before and after training."""
    run_folder: Path | None = None
    """Where a judge keeps its verdicts."""

    @property
    def step(self) -> int:
        """The step whose reward weights apply."""
        return 0 if self.initial_weights else int(getattr(self.state, "global_step", 0))

    def silent(self) -> "Context":
        """Return a context that logs nothing, for trying a reward on texts of our own."""
        return replace(self, log_metric=_discard_metric)

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        """Log the length of the block as the metric `seconds/<name>`."""
        started = time.perf_counter()
        yield
        self.log_metric(f"seconds/{name}", time.perf_counter() - started)
