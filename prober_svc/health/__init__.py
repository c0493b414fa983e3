"""From the results of checks to verdicts, free of I/O."""
