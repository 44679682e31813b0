"""TRL's batch arithmetic, redone here so that an error can show the sum and values that work."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from rewardsmith.errors import InputError

_LARGEST_SUGGESTED_GROUP = 4096

REPEATED_PROMPT = 1 / 8
"""In a packed micro-batch, each further completion of a prompt takes about this share of the prompt's memory."""


@dataclass(frozen=True)
class BatchPlan:
    """The recipe keys that decide the size of a generation batch, with the number of training processes."""

    per_device: int
    processes: int
    accumulation: int
    num_generations: int
    steps_per_generation: int | None = None
    generation_batch_size: int | None = None
    num_iterations: int = 1

    @classmethod
    def of(cls, keys: Mapping[str, Any], processes: int) -> Self:
        """`keys` holds every TRL key."""
        names = ("num_generations", "steps_per_generation", "generation_batch_size", "num_iterations")
        per_device, accumulation = keys["per_device_train_batch_size"], keys["gradient_accumulation_steps"]
        return cls(per_device, processes, accumulation, **{name: keys[name] for name in names})

    @property
    def rows_per_step(self) -> int:
        return self._completions_per_pass * self.accumulation

    @property
    def completions(self) -> int:
        """The number of completions in one generation batch, over all processes."""
        if self.generation_batch_size:
            return self.generation_batch_size
        return self._completions_per_pass * (self.steps_per_generation or self.accumulation)

    @property
    def prompts(self) -> int:
        """The number of prompts in one generation batch."""
        return self.completions // self.num_generations

    def total_steps(self, train_prompts: int, epochs: float, max_steps: int) -> int:
        """Return the number of optimizer steps in a run. A positive `max_steps` overrides `epochs`."""
        passes_per_batch = self.completions // self._completions_per_pass * self.num_iterations
        batches_per_epoch = train_prompts // self.prompts
        steps_per_epoch = math.ceil(batches_per_epoch * passes_per_batch / self.accumulation)
        if max_steps > 0:
            return max_steps
        return math.ceil(epochs * steps_per_epoch)

    def check(self, where: str) -> None:
        """Raise an error that starts with `where`, unless a generation batch divides into whole passes and groups."""
        if self.num_generations < 2:
            raise InputError(
                f"{where}num_generations is {self.num_generations}, but an advantage compares completions of one "
                "prompt. Use 2 or more."
            )
        if self.generation_batch_size and self.steps_per_generation:
            raise InputError(f"{where}generation_batch_size and steps_per_generation set the same thing. Keep one.")
        if self.completions % self._completions_per_pass:
            raise InputError(where + self._explain_partial_pass())
        if self.completions % self.num_generations:
            raise InputError(where + self._explain_partial_group())

    @property
    def _completions_per_pass(self) -> int:
        return self.per_device * self.processes

    def _describe_pass(self) -> str:
        noun = "processes" if self.processes > 1 else "process"
        return f"{self.per_device} per device x {self.processes} {noun}"

    def _explain_partial_pass(self) -> str:
        unit = math.lcm(self._completions_per_pass, self.num_generations)
        next_size = math.ceil(self.completions / unit) * unit
        return (
            f"generation_batch_size is {self.completions}, which is not a multiple of the "
            f"{self._completions_per_pass} completions of one pass ({self._describe_pass()}). Use {next_size}."
        )

    def _explain_partial_group(self) -> str:
        fixes = []
        group_sizes = self._nearest_group_sizes()
        if group_sizes:
            fixes.append(f"num_generations {' or '.join(map(str, group_sizes))}")

        # A batch that is larger by this factor holds whole groups.
        factor = self.num_generations // math.gcd(self.completions, self.num_generations)
        if self.generation_batch_size:
            origin = "generation_batch_size"
            fixes.append(f"generation_batch_size {self.completions * factor}")
        else:
            key = "steps_per_generation" if self.steps_per_generation else "gradient_accumulation_steps"
            steps = self.steps_per_generation or self.accumulation
            origin = f"{self._describe_pass()} x {steps} {key}"
            fixes.append(f"{key} {steps * factor}")
            fixes.append(f"{self.processes * factor} processes")
        return (
            f"num_generations is {self.num_generations}, which does not divide the {self.completions} "
            f"completions of one generation batch ({origin}). Use {', or '.join(fixes)}."
        )

    def _nearest_group_sizes(self) -> list[int]:
        """Return the divisors of the batch that lie just below and just above `num_generations`."""
        largest = min(self.completions, _LARGEST_SUGGESTED_GROUP)
        divisors = [size for size in range(2, largest + 1) if self.completions % size == 0]
        smaller = [size for size in divisors if size < self.num_generations]
        larger = [size for size in divisors if size > self.num_generations]
        return smaller[-1:] + larger[:1]


def micro_steps_taken(steps: int, accumulation: int, micro_steps_per_epoch: int) -> int:
    """Count the forward passes in so many optimizer steps. An epoch's last step may have fewer than the others."""
    epochs, steps_in_epoch = divmod(steps, math.ceil(micro_steps_per_epoch / accumulation))
    return epochs * micro_steps_per_epoch + steps_in_epoch * accumulation
