"""Config, the store, launching, quarantine and ranking."""
