"""The adaptation methods, one in a file, and the base classes that they share. `_fitting/registry.py` lists them.

`acclimate methods` shows the first line of each class's docstring, and runs store it. In the formulas, `p` is a
prediction, `H` is entropy, `CE` is cross-entropy, and `t` is the share of training that is done.
"""
