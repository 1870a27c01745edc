"""Which hosts and hardware take no new work, and why."""
