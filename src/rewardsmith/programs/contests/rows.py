"""Read what Codeforces and IOI rows have in common: limits, pairs of input and output, and tests in Parquet files."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from rewardsmith.programs.test_kinds import UngradableError
from rewardsmith.sandbox.jobs import MB, Limits

_MAX_SECONDS = 600
_MIN_BYTES = 1 << 17
"""A memory limit below this is in megabytes, as Codeforces gives it. The IOI gives bytes."""


def read_limits(seconds: Any, memory: Any, multiplier: float) -> Limits:
    """Turn a row's time and memory limits into Limits, with the time scaled by `multiplier`."""
    try:
        cpu_s, size = float(seconds), float(memory)
    except (TypeError, ValueError):
        cpu_s = size = math.nan
    if not (0 < cpu_s <= _MAX_SECONDS and 0 < size < 1 << 40):
        raise UngradableError(
            f"time_limit is {seconds!r:.20} and memory_limit is {memory!r:.20}, but they must be positive numbers, "
            f"of at most {_MAX_SECONDS} s and under 1 TB"
        )
    if size < _MIN_BYTES:
        size *= MB
    return Limits(cpu_s=cpu_s * multiplier, memory=int(size))


def read_pair(case: Any) -> tuple[bytes, bytes]:
    """Return a test's input and expected output, from a mapping with `input` and `output`, or a list of the two."""
    pair = case
    if isinstance(case, Mapping):
        pair = [case.get("input", case.get("test_input")), case.get("output", case.get("test_output"))]
    if not isinstance(pair, list | tuple) or len(pair) != 2 or not all(isinstance(part, str | bytes) for part in pair):
        raise UngradableError("a test is not an input and an output, both as text")
    given, expected = pair
    return _as_bytes(given), _as_bytes(expected)


def _as_bytes(text: str | bytes) -> bytes:
    if isinstance(text, bytes):
        return text
    return text.encode(errors="replace").replace(b"\r\n", b"\n")


def stored_tests(source: Any, name: str, wanted: Mapping[str, Sequence[str]]) -> list[dict[str, Any]]:
    """Read the rows of Parquet files, or of an Arrow table, whose cell in each column of `wanted` has a listed value.

    `name` is what an error calls the source.
    """
    import pyarrow
    import pyarrow.dataset

    try:
        condition = pyarrow.dataset.scalar(True)
        for column, values in wanted.items():
            condition &= pyarrow.dataset.field(column).isin(list(values))
        # A file may hold gigabytes in one row group, so it is read a few tests at a time.
        streamed = pyarrow.dataset.ParquetFragmentScanOptions(
            use_buffered_stream=True, buffer_size=MB, pre_buffer=False
        )
        batches = pyarrow.dataset.dataset(source).to_batches(
            filter=condition, batch_size=4, batch_readahead=0, use_threads=False, fragment_scan_options=streamed
        )
        return [test for batch in batches for test in batch.to_pylist()]
    except (OSError, pyarrow.ArrowException) as error:
        raise UngradableError(f"the tests in {name} cannot be read: {str(error).splitlines()[0][:200]}") from None
