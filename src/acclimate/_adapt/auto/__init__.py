"""The default strategy: gather the evidence, decide, and fit one head to every site."""
