"""The greedy loop, its pivot rules and its swaps."""
