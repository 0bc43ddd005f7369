"""Which of an ONNX graph's outputs holds the class scores, and what its last steps show of them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from acclimate._errors import UsageError, listing
from acclimate._models.class_list import miscount, output_counts
from acclimate._models.importing.onnx_graphs import NEUTRAL, ROUNDING
from acclimate._models.importing.settings import Statement

OUTPUT = "output"
_FLOATS = ("tensor(float", "tensor(double")
_LAYER = re.compile("Conv|Gemm|MatMul|Einsum")
_LAYER_OR_ITS_SCALE = re.compile(f"{_LAYER.pattern}|DynamicQuantize")
# No graph can put scores in order without one of these. The second kind has other uses before its last layer.
_RANKING = re.compile("topk|sort|argm|unique", re.IGNORECASE)
_COMPARING = re.compile("Min|Greater|Less|Where|Abs|Sign|Hardmax|^(If|Loop|Scan)$")
_KEEPING_ORDER = ("Softmax", "LogSoftmax", "Sigmoid", "Exp", "Mul", "Round")
_NOT_THE_SCORES = re.compile("aux|embed|feat", re.IGNORECASE)


@dataclass(frozen=True)
class Scores:
    """An output that may hold the class scores.

    Attributes:
        ending: The step that makes them, such as "Softmax".
        is_rounded: They are quantised, or in half precision.
        head: The last layers with weights that they come from.
        layers: All such layers.
        can_be_sorted: The steps before them could have put them in order.
    """

    output: str
    ending: str
    is_rounded: bool
    head: frozenset[str]
    layers: frozenset[str]
    can_be_sorted: bool


def expose_scores(model: Any) -> Statement:
    """Where a graph ends by ranking, mapping or quantising its scores, make them an output as they were.

    Returns the classes that such a map names.
    """
    from onnx import helper

    classes = None
    makers = _makers(model)
    outputs = [output.name for output in model.graph.output]
    hidden = [_before_ranking(makers, name) for name in outputs]
    for node in filter(None, map(makers.get, outputs)):
        if node.op_type in ("ZipMap", "QuantizeLinear"):
            hidden.append(node.input[0])
            texts = [attribute.strings for attribute in node.attribute if attribute.strings]
            if texts:
                classes = [name.decode() for name in texts[0]]
    for name in dict.fromkeys(hidden):
        if name and name not in outputs:
            model.graph.output.append(helper.make_empty_tensor_value_info(name))
    return Statement("the graph's map of scores", classes=classes)


def _makers(model: Any) -> dict[str, Any]:
    """The node that makes each value in the graph."""
    return {name: node for node in model.graph.node for name in node.output}


def _before_ranking(makers: Mapping[str, Any], name: str) -> str | None:
    """The scores that this output holds the highest of, if it does."""
    node = makers.get(name)
    while node is not None and node.op_type in (*NEUTRAL, *_KEEPING_ORDER):
        name = node.input[0]
        node = makers.get(name)
    if node is None or node.op_type not in ("TopK", "ReduceMax") or name != node.output[0]:
        return None
    takes_lowest = any(attribute.name == "largest" and not attribute.i for attribute in node.attribute)
    return None if takes_lowest else node.input[0]


def possible_scores(model: Any, session: Any, wanted: object, path: Path) -> list[Scores]:
    """The outputs that may hold scores: those of floats, or the `wanted` one. One that ranks another is left out."""
    shapes = {output.name: output.shape for output in session.get_outputs()}
    floats = {output.name: output.type for output in session.get_outputs() if output.type.startswith(_FLOATS)}
    if not floats:
        kinds = ", ".join(f"{output.name} is {output.type}" for output in session.get_outputs())
        raise UsageError(
            f"{path} has no output of floats to take as scores: {kinds}. Save its predictions as a table, and adapt "
            "from that."
        )
    if wanted is not None and str(wanted) not in floats:
        raise UsageError(f"{path} has no output of floats called {wanted!r}. It has {listing(floats)}.")
    makers = _makers(model)
    names = []
    for name in floats if wanted is None else [str(wanted)]:
        ranked = _before_ranking(makers, name)
        if ranked is None or ranked not in floats:
            names.append(name)
        elif len(shapes[ranked]) > 2:
            # Taking the highest values of a map may be its pooling.
            names += [ranked, name]
        else:
            names.append(ranked)
    return [_described(makers, name, floats[name]) for name in dict.fromkeys(names)]


def _described(makers: Mapping[str, Any], output: str, kind: str) -> Scores:
    node = makers.get(output)
    is_rounded = kind == "tensor(float16)"
    while node is not None and node.op_type in NEUTRAL:
        is_rounded |= node.op_type in ROUNDING
        node = makers.get(node.input[0])
    steps = _steps_to(makers, output, is_first=lambda _: False)
    last_steps = _steps_to(makers, output, is_first=_LAYER_OR_ITS_SCALE.search)
    head = _layers_among(last_steps)
    layers = _layers_among(steps)
    can_be_sorted = any(map(_RANKING.search, steps.values())) or any(map(_COMPARING.search, last_steps.values()))
    ending = "" if node is None else node.op_type.removeprefix("QLinear")
    return Scores(output, ending, is_rounded, head, layers, can_be_sorted)


def _layers_among(steps: Mapping[str, str]) -> frozenset[str]:
    return frozenset(name for name, operator in steps.items() if _LAYER.search(operator))


def _steps_to(makers: Mapping[str, Any], output: str, is_first: Callable[[str], object]) -> dict[str, str]:
    """The operator that makes each value which the output comes from, back to those that count as first."""
    steps: dict[str, str] = {}
    waiting = [output]
    while waiting:
        name = waiting.pop()
        node = makers.get(name)
        if name not in steps and node is not None and node.op_type != "Shape":
            steps[name] = node.op_type
            if not is_first(node.op_type):
                waiting += node.input
    return steps


def chosen_scores(widths: Mapping[Scores, int], classes: int, path: Path) -> Scores:
    """The output that holds the class scores. `widths` are how many values each was seen to give for an image."""
    fitting = _likeliest([scores for scores, width in widths.items() if width in output_counts(classes)])
    if not fitting:
        raise UsageError(miscount(path, widths[_likeliest(list(widths))[0]], classes))
    fitting = [scores for scores in fitting if widths[scores] == classes] or fitting
    if len({scores.head for scores in fitting}) > 1:
        raise UsageError(
            f"{path} has several heads that fit the classes, in the outputs "
            f"{listing(scores.output for scores in fitting)}. Run `acclimate import` on it with --arch-option "
            f"{OUTPUT}=NAME, to name the right one."
        )
    return fitting[0]


def _likeliest(outputs: Sequence[Scores]) -> list[Scores]:
    """The outputs that are neither named as something else nor an embedding, which another is worked out from."""
    last = [
        scores
        for scores in outputs
        if not any(scores.head != other.head and scores.head <= other.layers for other in outputs)
    ]
    return [scores for scores in last if not _NOT_THE_SCORES.search(scores.output)] or last or list(outputs)
