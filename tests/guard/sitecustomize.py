"""Python imports this at start-up in each child process, as this folder is on PYTHONPATH."""

import loopback_guard

loopback_guard.install()
