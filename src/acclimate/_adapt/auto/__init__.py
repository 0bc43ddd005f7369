"""The default strategy: gather the evidence, decide, and fit one head to every site.

Start at `strategy.run_auto`. The package `_core` has the rule itself, and says what a scene and an opinion are.
"""
