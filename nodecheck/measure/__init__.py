"""Which hosts to measure together next, and the running of those rounds."""
