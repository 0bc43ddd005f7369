"""What the methods that learn from labelled source images share."""

from typing import Any

from acclimate._engine.component import Capability, Component, Paper


class WithSource(Component):
    """A method that adds a term of its own to the cross-entropy on labelled source images."""

    needs = frozenset({Capability.SOURCE})

    @classmethod
    def loop_settings(cls, options: Any) -> dict[str, Any]:
        # A trained model has no source error left to learn from. Dropout and decay give it some, and so keep it moving.
        return {
            "epochs": 10,
            "min_steps": 100,
            "decay": "cosine",
            "lr": 0.03,
            "weight_decay": 5e-3,
            "feature_dropout": 0.5,
        }

    @classmethod
    def new_top(cls, options: Any, paper: Paper | None) -> dict[str, Any] | None:
        return {"neck": 256, "relu": True, "head": "linear"} if paper else None
