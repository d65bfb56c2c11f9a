"""The command: read the arguments, dispatch, and turn failures into one message and an exit code."""

import argparse
import atexit
import gc
import os
import sys
import textwrap
import traceback
from collections.abc import Sequence

from convsmith import __version__
from convsmith.config.request import GROUPS, Request
from convsmith.core.console import debugging, info, silence_libraries, warn
from convsmith.core.errors import EchoedError, Interrupted, ReportedError, UserError, memory_advice
from convsmith.core.machine import keep_freed_memory
from convsmith.core.paths import HOME
from convsmith.core.processes import die_with_parent, raise_on_signals

_EXAMPLES = """\
Examples:
  convsmith data=digits                                   a two-minute run that downloads nothing
  convsmith model=pyramidnet_bottleneck                   CIFAR-10 with the paper's recipe
  convsmith model=vgg16 conv=steerable head=dense_bow_avg data=imagenet data.root=DIR trainer.devices=8
  convsmith -m model=pyramidnet,pyramidnet_mul seed=0,1,2 logger=wandb
  convsmith resume=RUN_DIR

Other keys: seed, run_dir, checkpoint, resume, experiment, input. Add --cfg job to see every key and its value.
In a checkout, `python -m src.run` stands for `convsmith`."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "convsmith", description="Train and analyse ConvNets.", add_help=False, allow_abbrev=False
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="Hydra overrides, such as model.depth=29")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over values written as key=a,b")
    parser.add_argument("-cd", "--config-dir", action="append", default=[], metavar="DIR", help="your own YAML files")
    parser.add_argument("-c", "--cfg", choices=["job"], help="print the resolved config and stop")
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("-h", "--help", action="store_true", help="show this and stop")
    return parser


def _catalog(request: Request) -> str:
    def listing(name: str, choices: Sequence[str]) -> str:
        return textwrap.fill(", ".join(choices), 110, initial_indent=f"  {name:<12}", subsequent_indent=" " * 14)

    groups = [listing(group, request.choices(group)) for group in GROUPS if group != "task"]
    groups.append(listing("experiment", sorted(file.stem for file in (HOME / "experiments").glob("*.yaml"))))
    files = sorted((HOME / "conf" / "task").glob("*.yaml"))
    tasks = [f"  {file.stem:<12}{file.read_text('utf-8').splitlines()[0].removeprefix('# ')}" for file in files]
    return "\n".join(
        ["Groups (model=NAME, model.KEY=VALUE):", *groups, "", "Tasks (task=NAME):", *tasks, "", _EXAMPLES]
    )


def _run(arguments: Sequence[str] | None) -> None:
    parser = _parser()
    given = parser.parse_intermixed_args(arguments)
    sweeping = given.multirun or "hydra.mode=MULTIRUN" in given.overrides
    request = Request.typed(given.overrides, given.config_dir, sweeping).without("hydra.mode")
    if given.help:
        info(f"{parser.format_help()}\n{_catalog(request)}")
        return
    if request.has("hydra.run.dir") or (not sweeping and request.has("hydra.sweep.dir")):
        raise UserError("run_dir=FOLDER says where a task writes. hydra.sweep.dir applies to -m alone.")
    silence_libraries()

    from convsmith.tasks.dispatch import prepare

    if given.cfg:
        info(prepare(request).job.config.as_yaml().rstrip())
    elif sweeping:
        from convsmith.experiments.multirun import multirun

        multirun(request, lambda job: prepare(job).check())
    else:
        task = prepare(request)
        if os.environ.get("CONVSMITH_KEEP_MEMORY") != "0" and not task.job.config.trainer.activation_checkpointing:
            keep_freed_memory()
        task.run()


def main(arguments: Sequence[str] | None = None) -> int:
    die_with_parent()
    atexit.register(gc.freeze)  # a last collection of all that PyTorch imported would hold up the exit for seconds
    try:
        with raise_on_signals(), memory_advice():
            _run(arguments)
    except Interrupted as stop:
        return stop.exit_code
    except ReportedError as error:
        return error.exit_code
    except UserError as error:
        if debugging():
            traceback.print_exc()
        if not isinstance(error, EchoedError):
            warn(f"Error: {error}")
        return 1
    except BrokenPipeError:  # as in `convsmith --help | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0
