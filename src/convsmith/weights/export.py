"""Weights that leave the framework: safetensors and ONNX."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

import torch
from safetensors.torch import save

from convsmith.core.messages import UserError, needs_extra
from convsmith.layers.steerable import to_standard
from convsmith.models.classifier import Classifier
from convsmith.weights.files import DATA, FORMAT

_MOST_METADATA = 90_000_000  # safetensors allows a header of 100 MB
_TOLERANCE = 1e-3  # of the largest logit, or of 1


def to_safetensors(network: Classifier, about: dict[str, Any]) -> bytes:
    tensors = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    text = json.dumps(about, default=torch.Tensor.tolist)
    if len(text) > _MOST_METADATA:  # the keys of more than four million training images
        text = json.dumps({key: value for key, value in about.items() if key != DATA})
    return save(tensors, {"format": "pt", FORMAT: text})


def to_onnx(network: Classifier, image_size: int, about: dict[str, Any]) -> tuple[bytes, float]:
    """The network with a dynamic batch and its steerable layers folded, and how far onnxruntime is from PyTorch."""
    with needs_extra("onnx"):
        import onnxruntime
        import onnxscript  # noqa: F401

    images = torch.randn(3, 3, image_size, image_size, generator=torch.Generator().manual_seed(0))
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        program = torch.onnx.export(
            to_standard(network).eval(),
            (images[:2],),
            input_names=["images"],
            output_names=["logits"],
            dynamic_shapes=({0: "batch"},),
            dynamo=True,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    model.metadata_props.add(key=FORMAT, value=json.dumps(about))
    data = model.SerializeToString()

    onnxruntime.disable_telemetry_events()
    runtime = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    difference = 0.0
    for batch in (images, images[:1]):
        with torch.no_grad():
            expected = network(batch)
        found = torch.from_numpy(runtime.run(None, {"images": batch.numpy()})[0])
        gap = float((found - expected).abs().max())
        if not gap <= _TOLERANCE * max(1, float(expected.abs().max())):
            raise UserError(f"onnxruntime's logits differ from PyTorch's by {gap:.3g}, so no ONNX file was written.")
        difference = max(difference, gap)
    return data, difference
