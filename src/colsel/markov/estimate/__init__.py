"""Models learned from trajectories, and the checks on them."""
