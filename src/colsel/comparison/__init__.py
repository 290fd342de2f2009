"""Compare methods on one matrix or chain, against the best possible errors and their bounds."""
