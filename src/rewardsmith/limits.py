"""The largest inputs that are read. Each is far above real use, and docs/recipes.md states them."""

RECIPE_BYTES = 250_000
RECIPE_VALUES = 100_000
"""The values in a recipe file, counting each use of an alias. Aliases let a few lines expand to billions."""
RECIPE_CHARACTERS = 10_000_000
"""The characters in those values, counted in the same way."""
RECIPE_NESTING = 32
RECIPE_FILES = 16
"""The files in a chain of `extends`."""
ROW_CHARACTERS = 100_000_000
"""The characters in a table's row. A contest problem's tests come to tens of megabytes."""
TEXT_CHARACTERS = 4_000_000
"""The characters in a prompt, or in a completion in a file: about a million tokens."""
TESTS_PER_ROW = 10_000
UNPACKED_TESTS_BYTES = 1_000_000_000
"""What LiveCodeBench's compressed tests may unpack to."""
LARGEST_SCORE = 1e6
"""TRL computes advantages in fp32. Beside a larger score, the differences within a group would round away."""
