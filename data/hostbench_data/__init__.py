"""Tables with their sources, and no logic. `hostbench.tables` reads them."""
