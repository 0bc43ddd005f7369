"""A top as ONNX steps. It is small and changes with every run, so it is written from its weights, and never traced."""

import torch
from torch import nn

from acclimate._engine.onnx_graph import Graph
from acclimate._models.patches import TINY, Oddness, UsualImages
from acclimate._models.top import DOMAINS, Top, WeightNormLinear


def add_top(graph: Graph, trunk_features: str, top: Top) -> tuple[str, str]:
    """Add the steps of `Top.forward`, and return the names of the neck's features and of the logits."""
    features = _add_layer(graph, trunk_features, top.neck)
    if top.gates is not None and top.gate is not None:
        features = graph.node("Mul", features, top.gates[DOMAINS.index(top.gate)])
    logits = _add_layer(graph, features, top.head)
    if top.shape.groups:
        logits = _add_merging(graph, logits, torch.tensor(top.shape.groups))
    return features, logits


def _add_layer(graph: Graph, rows: str, layer: nn.Module) -> str:
    match layer:
        case nn.Sequential():
            for part in layer:
                rows = _add_layer(graph, rows, part)
            return rows
        case nn.Linear():
            return graph.node("Gemm", rows, *layer.parameters(), transB=1)
        case WeightNormLinear():
            return graph.node("Gemm", rows, layer.scaled_weight(), layer.bias, transB=1)
        case nn.BatchNorm1d():
            values = (getattr(layer, name) for name in ("weight", "bias", "running_mean", "running_var"))
            return graph.node("BatchNormalization", rows, *values, epsilon=layer.eps)
        case nn.ReLU():
            return graph.node("Relu", rows)
        case Oddness():
            return graph.node("Concat", rows, _add_oddness(graph, rows, layer), axis=1)
        case nn.Identity() | nn.Dropout():
            return rows
    raise TypeError(f"No finished top has a {type(layer).__name__}.")


def _add_oddness(graph: Graph, features: str, layer: Oddness) -> str:
    """`UsualImages.oddness` at all the sites at once, and the least of those."""
    sites = UsualImages(*(getattr(layer, name) for name in UsualImages._fields))

    def squared_length(vectors: str) -> str:
        return graph.node("ReduceSumSquare", vectors, torch.tensor([2]), keepdims=0)

    at_sites = graph.node("Unsqueeze", features, torch.tensor([1]))
    standard = graph.node("Div", graph.node("Sub", at_sites, sites.mean), sites.spread)
    usual_part = graph.node("Einsum", standard, sites.axes, equation="nsd,sda->nsa")
    residual = graph.node("Sub", squared_length(standard), squared_length(usual_part))
    log_residual = graph.node("Log", graph.node("Max", residual, torch.tensor(TINY)))
    oddness = graph.node("Div", graph.node("Sub", log_residual, sites.typical), sites.deviation)
    return graph.node("ReduceMin", oddness, torch.tensor([1]))


def _add_merging(graph: Graph, outputs: str, groups: torch.Tensor) -> str:
    """The log-sum-exp of each merged class's outputs."""
    members = [(groups == group).nonzero()[:, 0] for group in groups.unique()]
    merged = (graph.node("Gather", outputs, own, axis=1) for own in members)
    logits = [graph.node("ReduceLogSumExp", values, torch.tensor([1])) for values in merged]
    return graph.node("Concat", *logits, axis=1)
