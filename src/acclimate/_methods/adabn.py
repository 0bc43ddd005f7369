"""AdaBN: adaptive batch normalisation."""

from typing import Any

from acclimate._engine.component import Component, Paper


class AdaBN(Component):
    """BatchNorm's statistics are replaced by the target's. There is no loss, and no weight changes.

    Adaptive batch normalisation: one pass without augmentation, whose batches all count equally. It defaults to
    `--tune norm`, since the statistics of a frozen backbone cannot change.
    """

    name = "adabn"
    paper = "Li et al., Revisiting Batch Normalization for Practical Domain Adaptation, 2016"
    averages_statistics = True

    @classmethod
    def preferred_tune(cls, paper: Paper | None) -> str:
        return "norm"

    @classmethod
    def loop_settings(cls, options: Any) -> dict[str, Any]:
        return {"epochs": 1, "min_steps": 0, "augmentation": "none"}

    @classmethod
    def paper_settings(cls, options: Any, paper: Paper) -> dict[str, Any]:
        return {f"loop.{name}": value for name, value in cls.loop_settings(options).items()}
