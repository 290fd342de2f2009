"""Speed and memory, measured beside the best peers."""
