"""The built-in checks: pure functions from facts to findings, one file a topic."""
