"""A GPU for machines without one. Importing this changes the process for good, so tests do it in one of their own.

A `FakeCudaTensor` says that it is on cuda:0, and keeps real numbers on the CPU, so a whole command can run. Each
operation is refused where CUDA would refuse it, and noted in `WAITS` where the host would wait for the GPU.
"""

import itertools
import traceback
from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace

import torch
from torch.autograd.graph import get_gradient_edge
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.weak import WeakIdKeyDictionary

aten = torch.ops.aten
CUDA = torch.device("cuda", 0)
WAITS = []
_PINNED = WeakIdKeyDictionary()
_TASKS = itertools.count()
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_WAITING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class FakeCudaTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=CUDA)
        tensor.values_on_cpu = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return _run(function, args, kwargs or {})

    def tolist(self):
        return self.cpu().tolist()

    def __deepcopy__(self, memo):
        return self.detach().clone()

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __repr__(self):
        return f"FakeCudaTensor({self.values_on_cpu})"


def _wait(what):
    frames = [frame for frame in traceback.extract_stack() if "/torch/" not in frame.filename]
    caller = next(frame for frame in reversed(frames) if frame.filename != __file__)
    WAITS.append(f"{what} in {caller.filename.rpartition('/')[2]}, {caller.name}")


def _upload(source, non_blocking):
    if not (non_blocking and source in _PINNED):
        _wait("a blocking upload")


def _run(function, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    on_gpu = [tensor for tensor in tensors if isinstance(tensor, FakeCudaTensor)]
    on_cpu = [tensor for tensor in tensors if not isinstance(tensor, FakeCudaTensor) and tensor.ndim]
    target = kwargs.get("device") or (CUDA if on_gpu else None)
    if not on_gpu and (target is None or target.type != "cuda"):
        return function(*args, **kwargs)

    if function is aten._to_copy.default:
        if not on_gpu:
            _upload(args[0], kwargs.get("non_blocking"))
        elif target.type == "cpu":
            _wait("a download")
    elif function is aten.copy_.default:
        if not isinstance(args[0], FakeCudaTensor):
            _wait("a download")
        elif not isinstance(args[1], FakeCudaTensor):
            _upload(args[1], args[2:] == (True,))
    elif function.overloadpacket in _INDEXING and isinstance(args[0], FakeCudaTensor):
        indices = [index for index in args[1] if index is not None]
        if any(index.dtype == torch.bool or not isinstance(index, FakeCudaTensor) for index in indices):
            _wait("indexing by a mask or from the host")
    elif on_gpu and on_cpu:
        raise RuntimeError(f"Expected all tensors to be on the same device, but {function} found cuda:0 and cpu")
    elif on_gpu and _WAITING_TAGS & set(function.tags):
        _wait(str(function))

    def unwrap(leaf):
        if isinstance(leaf, torch.device) and leaf.type == "cuda":
            return torch.device("cpu")
        return leaf.values_on_cpu if isinstance(leaf, FakeCudaTensor) else leaf

    def wrap(leaf):
        if not isinstance(leaf, torch.Tensor):
            return leaf
        given = next((tensor for tensor in tensors if unwrap(tensor) is leaf), None)  # changed in place
        if given is not None and function._schema.is_mutable:
            return given
        return FakeCudaTensor(leaf) if target.type == "cuda" else leaf

    with torch.autocast("cuda", enabled=False):
        output = function(*tree_map(unwrap, args), **tree_map(unwrap, kwargs))
    with torch.inference_mode(tensors[0].is_inference()) if function.is_view else nullcontext():
        return tree_map(wrap, output)


class _Mode(TorchDispatchMode):
    """For the operations that make a CUDA tensor out of none."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return _run(function, args, kwargs or {})


@torch.no_grad()
def _backward(loss, *_, **__):
    """Autograd's engine wants a thread on the device, so this walks the graph itself."""
    task = next(_TASKS)  # activation checkpointing recomputes once for each
    torch._C._current_graph_task_id = lambda: task
    root = get_gradient_edge(loss)
    waiting, stack = Counter(), [root.node]
    while stack:
        for child, _ in stack.pop().next_functions:
            waiting[child] += 1
            if child is not None and waiting[child] == 1:
                stack.append(child)
    gradients, ready = {root.node: {root.output_nr: torch.ones_like(loss)}}, [root.node]
    while ready:
        node = ready.pop()
        given = gradients.pop(node, {})
        outputs = ()
        if given:
            inputs = [given.get(slot) for slot in range(len(node._input_metadata))]
            outputs = (node.apply if hasattr(node, "_forward_cls") else node)(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        edges = [(position, *edge) for position, edge in enumerate(node.next_functions) if edge[0] is not None]
        if hasattr(node, "_forward_cls"):  # its arguments that are no tensors have an output, and no edge
            positions = [position for position, needed in enumerate(node.needs_input_grad) if needed]
            edges = [(position, *edge[1:]) for position, edge in zip(positions, edges, strict=True)]
        for position, child, slot in edges:
            if position < len(outputs) and (gradient := outputs[position]) is not None:
                wanted = child._input_metadata[slot]
                gradient = gradient.sum_to_size(wanted.shape).to(wanted.dtype)
                slots = gradients.setdefault(child, {})
                slots[slot] = slots[slot] + gradient if slot in slots else gradient
            waiting[child] -= 1
            if not waiting[child]:
                ready.append(child)
    torch._C._current_graph_task_id = lambda: -1


def _pin_memory(tensor, *_):
    _PINNED[tensor] = True
    return tensor


def install(capability=(8, 0)):
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)
    card = SimpleNamespace(name="Fake GPU", major=capability[0], minor=capability[1], total_memory=2**34)
    answers = {
        **dict.fromkeys(("_lazy_init", "init", "set_device", "empty_cache", "manual_seed", "manual_seed_all")),
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_arch_list": [f"sm_{card.major}{card.minor}"],
        "get_device_properties": card,
        "max_memory_allocated": 0,
        "is_current_stream_capturing": False,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.cuda.synchronize = lambda *_: _wait("synchronize")
    torch._C._cuda_clearCublasWorkspaces = lambda: None
    torch.backends.cudnn.enabled = False
    torch.__future__.set_overwrite_module_params_on_conversion(True)  # assigning to .data cannot change a class
    torch.Tensor.pin_memory = _pin_memory
    FakeCudaTensor.backward = _backward
    _Mode().__enter__()
