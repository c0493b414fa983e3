"""The prober: checks providers through the executor, and says how they are."""
