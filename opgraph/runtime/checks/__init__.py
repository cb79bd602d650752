"""Checks around each step, for `check_numerics` and `memory_coloring`. Imported only for them."""
