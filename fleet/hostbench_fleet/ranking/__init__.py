"""Ranks instance types by reliability and by price/performance."""
