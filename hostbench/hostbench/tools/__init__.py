"""One module per tool whose output several checks share: its command, and a pure parser."""
