"""The adaptation methods, one in a file, and the base classes that they share. `_fitting/registry.py` lists them.

These published methods are baselines. Unlike `auto`, they have no guard against making a model worse. Each class
cites its source in `paper`, and its docstring says where it departs from that.

By default a method trains only the model's own neck and head, on cached features, with the settings of `Schedule` and
any `loop_settings` of its own. The papers tune a whole ResNet, as `--recipe paper` does (`_fitting/recipes.py`).

The diversity term of SHOT, NRC and G-SFDA is `KL(p̄ ‖ prior)`, for the batch's mean prediction `p̄`. As in the papers,
the prior is uniform, which harms a target whose class shares are unequal. Any other `--prior` takes its place, and also
freezes BatchNorm's statistics.

`acclimate methods` shows the first line of each class's docstring, and runs store it. In the formulas, `p` is a
prediction, `H` is entropy, `CE` is cross-entropy, and `t` is the share of training that is done.
"""
