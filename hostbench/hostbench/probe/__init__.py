"""Runs commands on a host and brings back what they printed. It judges nothing."""
