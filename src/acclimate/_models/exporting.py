"""Models out: the original library's own class, and ONNX."""

import copy
import json
import logging
import warnings
from typing import Any

import numpy as np
import torch
from torch import nn

from acclimate._data.preprocessing import input_shape
from acclimate._errors import UsageError
from acclimate._models.architectures import build_network
from acclimate._models.classifier import Classifier, replace_layer
from acclimate._models.trunk import find_head
from acclimate._models.weights import load_strictly

_TOLERANCE = 1e-3


def original_network(classifier: Classifier) -> nn.Module:
    """The network that the model came from, with the neck folded into its last layer."""
    architecture = classifier.trunk.architecture
    if not classifier.top.is_linear:
        raise UsageError("This model's neck has a ReLU, so it does not fold into one layer. Export it as ONNX.")
    head = classifier.top.folded().head
    network = copy.deepcopy(classifier.trunk.network).cpu()
    head_name = architecture.head
    if head_name is None and architecture.library == "timm":
        config = architecture.config | {"num_classes": len(classifier.classes)}
        weights, network = network.state_dict(), build_network(architecture.model_copy(update={"config": config}))
        head_name = find_head(network, len(classifier.classes))
        load_strictly(replace_layer(network, head_name, nn.Identity()), weights, "the model")
    if head_name is None:
        raise UsageError(
            f"This model was trained on a bare {architecture.name} backbone, so it has no original classifier "
            "class to load into. Export it as ONNX."
        )
    if not architecture.head_bias:
        if head.get_parameter("bias").abs().max() > 1e-6:
            raise UsageError("The original head has no bias, and this model's needs one. Export it as ONNX.")
        head.bias = None  # type: ignore[assignment]
    network = replace_layer(network, head_name, head)
    if architecture.library == "transformers" and classifier.rejects:
        settings: Any = network.config
        settings.id2label = dict(enumerate(classifier.classes))
        settings.label2id = {name: number for number, name in settings.id2label.items()}
    return network.to(memory_format=torch.contiguous_format).requires_grad_(True).eval()


def onnx_bytes(classifier: Classifier) -> bytes:
    """An ONNX model from `images` to `logits`, which onnxruntime has been seen to reproduce."""
    try:
        import onnx
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError:
        raise UsageError("ONNX export needs the `export` extra (pip install onnx onnxscript onnxruntime).") from None
    preprocessing = classifier.preprocessing
    if preprocessing.size is None:
        raise UsageError("ONNX needs an input size. Wrap the module with preprocessing=Preprocessing(size=...).")
    network = copy.deepcopy(classifier).cpu().to(memory_format=torch.contiguous_format).eval()
    inputs = torch.randn(
        3, len(preprocessing.mean), *input_shape(preprocessing), generator=torch.Generator().manual_seed(0)
    )
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            network,
            (inputs[:2],),
            input_names=["images"],
            output_names=["logits"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    metadata = {"classes": json.dumps(classifier.classes), "preprocessing": preprocessing.model_dump_json()}
    onnx.helper.set_model_props(proto, metadata)
    content: bytes = proto.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    for batch in (inputs, inputs[:1]):
        with torch.no_grad():
            expected = network(batch).numpy()
        error = np.abs(session.run(None, {"images": batch.numpy()})[0] - expected).max()
        if not error <= _TOLERANCE * max(1, np.abs(expected).max()):
            raise UsageError(f"onnxruntime's logits differ from PyTorch's by {error:.2g}, so nothing was written.")
    return content
