import pytest

from rewardsmith.errors import InputError
from rewardsmith.recipe.batches import BatchPlan


def test_a_batch_that_groups_do_not_divide_shows_the_sum_and_values_that_work():
    with pytest.raises(InputError) as refusal:
        BatchPlan(per_device=16, processes=1, accumulation=4, num_generations=14).check("")
    assert "64 completions of one generation batch (16 per device x 1 process x 4" in str(refusal.value)
    assert "num_generations 8 or 16, or gradient_accumulation_steps 28, or 7 processes" in str(refusal.value)
