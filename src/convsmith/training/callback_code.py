"""The callbacks in a run's fingerprint: all but those that plainly only watch."""

import dis
import re
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from types import CodeType, ModuleType
from typing import Literal

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelPruning

from convsmith.core.bytecode import LOADING_ATTRIBUTES, Item, codes_in, instructions, uses
from convsmith.core.fingerprint import EARLIER, METRIC, Code, fingerprint, fingerprints_of_parts
from convsmith.core.ownership import is_own_class, is_own_module
from convsmith.core.places import StartingValues
from convsmith.core.reach import Reach
from convsmith.core.registry import PartConfig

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
        "optimizers",
        "param_groups",
        "state_dict",
        "save",
        "savez",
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
_LOADING_ATTRIBUTES = (*LOADING_ATTRIBUTES, "IMPORT_FROM")
_TAKING_VIEWS = re.compile(r"view|prune|\w+_(un)?structured|parameters_to_vector")
_BY_NAME = ("setattr", "delattr", "getattr", "exec", "eval", "vars")
_WITHOUT_TENSORS = sys.stdlib_module_names - {"random", "_random", "operator", "_operator"} | {"psutil", "tqdm"}


def code_of_callbacks(callbacks: Sequence[Callback], parts: Iterable[PartConfig] = ()) -> Code:
    """Lightning's count by their class and arguments, and the user's by their code too."""
    code, seen = {}, Counter[str]()
    callbacks = list(filter(_may_count, callbacks))
    of_parts = [reach for _, reach in fingerprints_of_parts(parts).values()] if callbacks else []
    for callback in callbacks:
        digests, reach = fingerprint(callback)
        steers_a_part = any(map(reach.writes_what_is_read_by, of_parts))
        effects = {_inherited_effect(callback), "changes" if steers_a_part else _effect_of_code(reach)}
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


def starting_values(callbacks: Sequence[Callback], parts: Iterable[PartConfig]) -> StartingValues:
    """Of the variables that this code assigns as it runs, and that a part may read. No checkpoint holds those."""
    of_parts = [reach for _, reach in fingerprints_of_parts(parts).values()]
    own = [fingerprint(callback)[1] for callback in callbacks if of_parts and holds_users_code(callback)]
    return StartingValues(place for reach in (*of_parts, *own) for place in reach.assigned)


def may_take_views(callbacks: Sequence[Callback]) -> bool:
    """Whether one may call `view` on weights, as PyTorch's pruning does. It fails on those in channels-last order."""
    for callback in filter(_may_count, callbacks):
        functions = fingerprint(callback)[1].functions if holds_users_code(callback) else []
        names = {name for function in functions for code in codes_in(function.__code__) for name in code.co_names}
        if isinstance(callback, ModelPruning) or any(_TAKING_VIEWS.fullmatch(name) for name in names):
            return True
    return False


def holds_users_code(callback: Callback) -> bool:
    return is_own_class(type(callback)) or type(callback).__name__ == "LambdaCallback"


def _may_count(callback: Callback) -> bool:
    return holds_users_code(callback) or _inherited_effect(callback) != "watches"


def _inherited_effect(callback: Callback) -> str:
    nearest = next(base for base in type(callback).__mro__ if not is_own_class(base))
    return _LIGHTNINGS.get(nearest.__name__, "changes")


def _effect_of_code(reach: Reach) -> Effect:
    """It changes nothing if it never takes hold of the training, or only reads it. Whatever is unclear counts."""
    attributes, written, kept_and_written = set[str](), set[str](), set[str]()
    uses_libraries = False
    for function in reach.functions:
        # The attributes of the callback itself, of the user's globals and of libraries without tensors are harmless,
        # unless the function also takes one of the same name from something else.
        harmless, foreign = set[str](), set[str]()
        for use in uses(function.__code__):
            names = [step for step in use.path if not isinstance(step, Item)]
            value = function.__globals__.get(use.name) if use.scope == "global" else None
            library = use.name if use.scope == "import" else value.__name__ if isinstance(value, ModuleType) else ""
            if library.partition(".")[0] in _WITHOUT_TENSORS:
                harmless.update(names)
            elif library and not (isinstance(value, ModuleType) and is_own_module(value)):
                uses_libraries = True
            if use.name == "self":
                harmless.update(names[:1])
                kept_and_written.update(names[1:] if use.assigns else ())
            elif use.scope == "local":
                foreign.update(names)
                written.update([(use.name, *names)[-1]] if use.writes else ())
            elif use.writes:
                harmless.update(names[-1:])
        harmless -= foreign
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
    if (written | kept_and_written) - {"should_stop"} or not (keeps_away or only_reads):
        return "changes"
    return "stops" if written else "watches"


def _acts_on_a_local(code: CodeType) -> bool:
    """As `weight *= 0.9` does, or `module(images)`, which moves BatchNorm's statistics."""
    steps = list(pairwise(dis.get_instructions(code)))
    counters = {then.argval for step, then in steps if (step.opname, then.opname) == ("LOAD_CONST", "STORE_FAST")}
    return any(
        (
            step.opname == "BINARY_OP"
            and step.argrepr.endswith("=")
            and following.opname == "STORE_FAST"
            and following.argval not in counters
        )
        or (step.opname == "PUSH_NULL" and following.opname == "LOAD_FAST" and following.argval != "self")
        for step, following in steps
    )
