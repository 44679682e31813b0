"""TRL's batch arithmetic, redone here so that an error can show the sum and values that work."""

import math
from dataclasses import dataclass

from rewardsmith.errors import InputError


@dataclass(frozen=True)
class BatchPlan:
    per_device: int
    processes: int
    accumulation: int
    num_generations: int
    steps_per_generation: int | None = None
    generation_batch_size: int | None = None
    num_iterations: int = 1

    @property
    def completions(self) -> int:
        """Completions in one generation batch, over all processes."""
        per_micro_step = self.per_device * self.processes
        return self.generation_batch_size or per_micro_step * (self.steps_per_generation or self.accumulation)

    @property
    def prompts(self) -> int:
        return self.completions // self.num_generations

    def total_steps(self, train_prompts: int, epochs: float, max_steps: int) -> int:
        micro_steps = self.completions // (self.per_device * self.processes) * self.num_iterations
        per_epoch = math.ceil(train_prompts // self.prompts * micro_steps / self.accumulation)
        return max_steps if max_steps > 0 else math.ceil(epochs * per_epoch)

    def check(self, where: str) -> None:
        if self.num_generations < 2:
            raise InputError(
                f"{where}num_generations is {self.num_generations}, but an advantage compares completions of one "
                "prompt. Use 2 or more."
            )
        if self.generation_batch_size and self.steps_per_generation:
            raise InputError(f"{where}generation_batch_size and steps_per_generation set the same thing. Keep one.")
        if self.completions % (per_micro_step := self.per_device * self.processes):
            unit = math.lcm(per_micro_step, self.num_generations)
            raise InputError(
                f"{where}generation_batch_size is {self.completions}, which is not a multiple of the {per_micro_step} "
                f"completions of one pass ({self._per_pass}). Use {math.ceil(self.completions / unit) * unit}."
            )
        if self.completions % self.num_generations == 0:
            return
        divisors = [size for size in range(2, min(self.completions, 4096) + 1) if self.completions % size == 0]
        nearest = [size for size in divisors if size < self.num_generations][-1:]
        nearest += [size for size in divisors if size > self.num_generations][:1]
        fixes = [f"num_generations {' or '.join(map(str, nearest))}"] if nearest else []
        factor = self.num_generations // math.gcd(self.completions, self.num_generations)
        if self.generation_batch_size:
            origin = "generation_batch_size"
            fixes.append(f"generation_batch_size {self.completions * factor}")
        else:
            key = "steps_per_generation" if self.steps_per_generation else "gradient_accumulation_steps"
            steps = self.steps_per_generation or self.accumulation
            origin = f"{self._per_pass} x {steps} {key}"
            fixes += [f"{key} {steps * factor}", f"{self.processes * factor} processes"]
        raise InputError(
            f"{where}num_generations is {self.num_generations}, which does not divide the {self.completions} "
            f"completions of one generation batch ({origin}). Use {', or '.join(fixes)}."
        )

    @property
    def _per_pass(self) -> str:
        return f"{self.per_device} per device x {self.processes} process{'es' * (self.processes > 1)}"
