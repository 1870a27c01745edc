"""Launch, time, check, delete."""
