"""Models that users write down: expressions, distributions and the joint density."""
