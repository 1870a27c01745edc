"""One module per check. Each is listed in `hostbench.suites`."""
