"""From names and settings to a trained classifier.

registry.py finds a method by its name, plan.py resolves its settings into a `Plan`, and fit.py carries that out.
"""
