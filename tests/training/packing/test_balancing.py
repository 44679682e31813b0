from hypothesis import given
from hypothesis import strategies as st

from rewardsmith.training.packing.balancing import Size, balance_by_tokens, slowest_tokens


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 60)), max_size=48), st.integers(1, 4), st.integers(1, 5))
def test_every_row_is_assigned_once_within_trls_own_micro_batches(rows, ranks, size):
    sizes = [Size(index % ranks, prompt, 9 * prompt, tokens) for index, (prompt, tokens) in enumerate(rows)]
    budget, most = (
        size * max((9 * prompt + tokens for prompt, tokens in rows), default=1),
        -(-len(rows) // (size * ranks)),
    )
    rounds = balance_by_tokens(sizes, ranks, budget, most)
    assert sorted(row for batches in rounds for batch in batches for row in batch.rows) == list(range(len(rows)))
    assert len(rounds) <= most
    for batches in rounds:
        assert len(batches) == ranks
        for batch in batches:
            prompts = {sizes[row].prompt: sizes[row].prompt_tokens for row in batch.rows}
            assert sum(prompts.values()) + sum(sizes[row].completion_tokens for row in batch.rows) <= budget


def test_a_group_shares_its_prompt_where_trl_takes_two_rows_at_a_time():
    sizes = [Size(0, "prompt", 1000, 20)] * 8
    assert slowest_tokens(balance_by_tokens(sizes, 1, budget=2 * 1020, most_rounds=4)) == 1000 + 8 * 20


def test_a_rank_with_long_rows_gives_some_away():
    sizes = [Size(0, "hard", 10, 1000)] * 4 + [Size(1, "easy", 10, 50)] * 4
    assert slowest_tokens(balance_by_tokens(sizes, 2, budget=2 * 1010, most_rounds=2)) < 1.1 * 4220 / 2
