"""The ways to get nuclear scores: one engine in each module, as the plan names them."""
