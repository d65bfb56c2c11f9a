"""The callbacks in a run's fingerprint: all but those that plainly only watch."""

import dis
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from types import CodeType, ModuleType
from typing import Literal

from lightning.pytorch import Callback, LightningModule, Trainer

from convsmith.core.bytecode import codes_in, instructions, uses
from convsmith.core.fingerprint import EARLIER, METRIC, Code, fingerprint
from convsmith.core.reach import Reach, is_own_class, is_own_module

Effect = Literal["watches", "stops", "changes"]

CALLBACK = "the callback "
_STOPS = ", which may stop the run"
_LIGHTNINGS = {
    **dict.fromkeys(("object", "Callback", "LambdaCallback", "Checkpoint", "ModelCheckpoint"), "watches"),
    **dict.fromkeys(("OnExceptionCheckpoint", "ProgressBar", "TQDMProgressBar", "RichProgressBar"), "watches"),
    **dict.fromkeys(("ModelSummary", "RichModelSummary", "BasePredictionWriter"), "watches"),
    **dict.fromkeys(("LearningRateMonitor", "DeviceStatsMonitor", "ThroughputMonitor"), "watches"),
    **dict.fromkeys(("EarlyStopping", "Timer"), "stops"),
}
_COUNTERS = frozenset(
    [
        "global_step",
        "current_epoch",
        "global_rank",
        "local_rank",
        "world_size",
        "is_global_zero",
        "max_epochs",
        "num_training_batches",
        "callback_metrics",
        "logged_metrics",
        "sanity_checking",
        "is_last_batch",
        "estimated_stepping_batches",
        "default_root_dir",
        "last_lr",
        "should_stop",
        "log",
        "log_dict",
        "logger",
        "loggers",
        "save_checkpoint",
        "print",
        "device",
        "__init__",
    ]
)
# The ways from a hook's arguments to the network, the batch or the optimizer.
_HANDLES = (
    frozenset(
        [
            "network",
            "average",
            "objective",
            "recipe",
            "config",
            "normalize",
            "pixels",
            "labels",
            "indices",
            "param_groups",
            "state",
            "step",
            "zero_grad",
            "fit_loop",
            "validate_loop",
            "callbacks",
            "datamodule",
            "strategy",
            "limit_train_batches",
            "limit_val_batches",
        ]
    ).union(dir(Trainer), dir(LightningModule), ["evaluated"])
    - _COUNTERS
)
# A callback that takes one of those may still read it with these attributes and functions.
_READING = _COUNTERS.union(
    [
        "network",
        "backbone",
        "head",
        "parameters",
        "named_parameters",
        "grad",
        "weight",
        "pixels",
        "labels",
        "indices",
        "total",
        "shape",
        "dtype",
        "is_cuda",
        "item",
        "detach",
        "cpu",
        "clone",
        "tolist",
        "numpy",
        "float",
        "norm",
        "mean",
        "std",
        "sum",
        "abs",
        "max",
        "min",
        "numel",
        "get",
        "keys",
        "values",
        "items",
        "copy",
        "log_metrics",
        "append",
        "add",
        "extend",
        "join",
        "format",
        "write",
        "len",
        "range",
        "enumerate",
        "zip",
        "round",
        "repr",
        "isinstance",
        "are_deterministic_algorithms_enabled",
    ]
)
_LOADING_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
_BY_NAME = ("setattr", "delattr", "getattr", "exec", "eval", "vars")
_WITHOUT_TENSORS = sys.stdlib_module_names - {"random", "_random", "operator", "_operator"} | {"psutil", "tqdm"}


def code_of_callbacks(callbacks: Sequence[Callback]) -> Code:
    """Lightning's count by their class and arguments, and the user's by their code too."""
    code, seen = {}, Counter[str]()
    for callback in callbacks:
        if _inherited_effect(callback) == "watches" and not is_own_class(type(callback)) and not _holds_code(callback):
            continue
        digests, reach = fingerprint(callback)
        effects = {_inherited_effect(callback), _effect_of_code(reach)}
        if effects != {"watches"}:
            name = type(callback).__name__
            seen[name] += 1
            number = f" {seen[name]}" if seen[name] > 1 else ""
            code[f"{CALLBACK}{name}{number}{'' if 'changes' in effects else _STOPS}"] = digests
    return code


def deciding_the_weights(code: Code) -> Code:
    """Without metrics, and without callbacks that can only end the run. A resumed run may have others of those."""
    return {
        label: digests
        for label, digests in code.items()
        if not (label.startswith((METRIC, EARLIER)) or label.endswith(_STOPS))
    }


def _holds_code(callback: Callback) -> bool:
    return type(callback).__name__ == "LambdaCallback"


def _inherited_effect(callback: Callback) -> str:
    nearest = next(base for base in type(callback).__mro__ if not is_own_class(base))
    return _LIGHTNINGS.get(nearest.__name__, "changes")


def _effect_of_code(reach: Reach) -> Effect:
    """It changes nothing if it never takes hold of the training, or only reads it. Whatever is unclear counts."""
    attributes, written = set[str](), set[str]()
    uses_libraries = False
    for function in reach.functions:
        found = list(uses(function.__code__))
        harmless = {use.path[1] for use in found if use.path[0] == "self" and use.path[1:]}  # its own attributes
        for use in found:
            value = function.__globals__.get(use.path[0]) if use.scope == "global" else None
            library = use.path[0] if use.scope == "import" else value.__name__ if isinstance(value, ModuleType) else ""
            if library.partition(".")[0] in _WITHOUT_TENSORS:
                harmless |= set(use.path[1:])
            elif library and not (isinstance(value, ModuleType) and is_own_module(value)):
                uses_libraries = True
            if use.writes and use.scope == "local" and use.path[0] != "self":
                written.add(use.path[-1])
            elif use.writes:
                harmless.add(use.path[-1])
        for code in codes_in(function.__code__):
            if _acts_on_a_local(code):
                return "changes"
            steps = instructions(code)
            attributes |= {step.argval for step in steps if step.opname in _LOADING_ATTRIBUTES} - harmless
            written |= {step.argval for step in steps if step.opname in ("STORE_ATTR", "DELETE_ATTR")} - harmless
            if any(name in _BY_NAME for name in code.co_names):
                written |= {text for text in code.co_consts if isinstance(text, str)} or {"anything"}
    functions = {name for package, name in reach.library_functions if package not in _WITHOUT_TENSORS}
    keeps_away = not (attributes & _HANDLES or uses_libraries or functions)
    only_reads = {name for name in attributes | functions if not name.isupper()} <= _READING
    if written - {"should_stop"} or not (keeps_away or only_reads):
        return "changes"
    return "stops" if written else "watches"


def _acts_on_a_local(code: CodeType) -> bool:
    """As `weight *= 0.9` does, or `module(images)`, which moves BatchNorm's statistics."""
    steps: Iterable[tuple[dis.Instruction, dis.Instruction]] = pairwise(dis.get_instructions(code))
    return any(
        (step.opname == "BINARY_OP" and step.argrepr.endswith("=") and following.opname == "STORE_FAST")
        or (step.opname == "PUSH_NULL" and following.opname == "LOAD_FAST" and following.argval != "self")
        for step, following in steps
    )
