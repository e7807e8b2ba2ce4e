"""What is known of hardware and NCCL, as tables and pure functions that checks and measurements share."""
