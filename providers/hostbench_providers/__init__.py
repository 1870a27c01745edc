"""The outside world: clouds, and the ways to reach a host."""
