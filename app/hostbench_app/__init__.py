"""The command line and the dashboard. They read arguments and show results."""
