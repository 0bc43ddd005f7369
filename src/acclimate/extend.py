"""What a new method or plug-in is written with.

A method is a subclass of `Component` that turns a training step into named losses:

    @extend.register_method
    class LowEntropy(extend.Component):
        '''Confident predictions.'''

        name = "low-entropy"

        def losses(self, step):
            return {"entropy": losses.Entropy()(step.target.logits)}

It then works with the plug-ins, with every `--tune` level and with resuming. Load its file with `--extension`, import
it in Python, or give its package an entry point in the group `acclimate.methods`.

Every hook is optional, and `Component` documents each one. They are called in this order:

    preferred_tune, paper_settings, loop_settings: change the defaults before the run.
    new_top: asks for a new neck and head.
    __init__(options, setup): creates buffers, whose sizes are in `setup`.
    prepare_top(top): changes the neck and head for training.
    refresh(epoch): runs before each epoch. `epoch.target` makes one shared pass over the images.
    prepare(step): sets pseudo-labels or weights, before any loss.
    losses(step): returns named losses. A later component's replaces an earlier one of the same name.
    edit_gradients(parts): masks gradients before the update.
    finish_top(top): undoes `prepare_top`.
    measure(batch): returns columns for the run's CSV file that `table` names.

`needs` and `provides` hold members of `Capability`, by which an impossible pairing is refused before any work.
"""

from acclimate._engine.component import BaseOptions, Batch, Capability, Component, Epoch, Paper, Setup, Step
from acclimate._fitting.registry import register_method, register_plugin

__all__ = [
    "BaseOptions",
    "Batch",
    "Capability",
    "Component",
    "Epoch",
    "Paper",
    "Setup",
    "Step",
    "register_method",
    "register_plugin",
]
