"""Try a recipe's rewards on completions that we wrote. `preflight/` and `audit/` both build on this."""
