"""Ways to open all hosts and carry messages addressed by host."""
