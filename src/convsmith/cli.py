"""The command: read the arguments, dispatch, and turn failures into one message and an exit code."""

import atexit
import gc
import os
import textwrap
from argparse import ArgumentParser
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

from convsmith import __version__
from convsmith.config.request import GROUPS, Request
from convsmith.core.files import HOME
from convsmith.core.messages import info
from convsmith.core.plugins import load_plugins
from convsmith.core.processes import cores, give_back_memory, keep_freed_memory, run_as_process
from convsmith.core.registry import OUR_UNITS

_INFO = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")
_EXAMPLES = """\
Examples:
  convsmith data=digits                                   a two-minute run that downloads nothing
  convsmith task=compare model=pyramidnet_fast conv=standard,steerable   match, tune, add seeds, and say which is better
  convsmith model=pyramidnet_bottleneck                   CIFAR-10 with the paper's recipe
  convsmith model=vgg16 conv=steerable head=dense_bow_avg data=imagenet data.root=DIR trainer.devices=8
  convsmith -m model=pyramidnet,pyramidnet_mul seed=0,1,2 logger=wandb
  convsmith resume=RUN_DIR
  convsmith task=evaluate input=SWEEP_DIR metrics=[ece,corruption_error]
Other keys: seed, plugins, run_dir, checkpoint, resume, rerun, experiment, input. --cfg job shows every key and value.
In a checkout, `python -m src.run` stands for `convsmith`."""


def _parser() -> ArgumentParser:
    parser = ArgumentParser("convsmith", description="Train and analyse ConvNets.", add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="Hydra overrides, such as model.depth=29")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over values written as key=a,b")
    parser.add_argument("-cd", "--config-dir", action="append", default=[], metavar="DIR", help="your own YAML files")
    parser.add_argument("-c", "--cfg", choices=["job", "hydra", "all"], help="print the resolved config and stop")
    parser.add_argument("-p", "--package", metavar="KEY", help="with --cfg: print this part alone, such as model")
    parser.add_argument("--resolve", action="store_true", help="with --cfg: resolve Hydra's own settings too")
    parser.add_argument("-i", "--info", nargs="?", const="all", choices=_INFO, help="print Hydra's view and stop")
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("-h", "--help", action="store_true", help="show this and stop")
    return parser


def _catalog(request: Request) -> str:
    def listing(name: str, choices: Sequence[str]) -> str:
        return textwrap.fill(", ".join(choices), 110, initial_indent=f"  {name:<17}", subsequent_indent=" " * 19)

    groups = [listing(group, request.choices(group)) for group in GROUPS if group not in ("task", "schedule", "metric")]
    groups.append(listing("model.unit", [*OUR_UNITS, *request.choices("unit")]))
    groups += [
        listing("recipe.schedule", request.choices("schedule")),
        listing("metrics", request.choices("metric")),
    ]
    groups.append(listing("experiment", sorted(file.stem for file in (HOME / "experiments").glob("*.yaml"))))
    files = sorted((HOME / "conf" / "task").glob("*.yaml"))
    first_comments = {file.stem: file.read_text("utf-8").splitlines()[0].removeprefix("# ") for file in files}
    tasks = [f"  {name:<17}{comment}" for name, comment in first_comments.items()]
    return "\n".join(["Groups (model=NAME, model.KEY=VALUE):", *groups, "\nTasks (task=NAME):", *tasks, "", _EXAMPLES])


def _run(arguments: Sequence[str] | None, has_parent: bool) -> None:
    parser = _parser()
    given = parser.parse_intermixed_args(arguments)
    sweeping = given.multirun or "hydra.mode=MULTIRUN" in given.overrides
    has_lists = sweeping or "task=compare" in given.overrides
    request = Request.parse(given.overrides, given.config_dir, has_lists).without("hydra.mode")
    if given.help:
        load_plugins(request.plugins())
        info(f"{parser.format_help()}\n{_catalog(request)}")
        return

    only_prints = given.info or given.cfg or given.package or given.resolve or request.value("task.dry_run") == "true"
    if (has_lists or request.value("task") == "sweep") and not (only_prints or request.has("hydra/launcher")):
        from convsmith.sweeps.workers import warm_up

        warm_up()
    # Imported here, so that --help need not wait for them. PyTorch comes later still, once the config is valid.
    from convsmith.config.show import show_config, show_info
    from convsmith.distributed.clusters import requeue_at_time_limit
    from convsmith.tasks.dispatch import RESUMABLE, WITHOUT_PYTORCH, check_job, prepare, prepare_or_resume

    if given.info:
        show_info(prepare(request).job, given.info)
    elif given.cfg or given.package or given.resolve:
        show_config(prepare(request).job, given.cfg or "job", given.package, given.resolve)
    elif sweeping:
        from convsmith.sweeps.multirun import multirun

        with requeue_at_time_limit():
            multirun(request, check_job)
    else:
        task = prepare_or_resume(request)
        if task.name in WITHOUT_PYTORCH:
            return task.run()
        from convsmith.core.crowding import yielding_when_busy
        from convsmith.core.devices import limit_threads

        if os.environ.get("CONVSMITH_KEEP_MEMORY") != "0" and not task.job.config.trainer.activation_checkpointing:
            keep_freed_memory()
        limit_threads(cores())
        requeueing = requeue_at_time_limit() if task.name in RESUMABLE and not has_parent else nullcontext()
        with requeueing, yielding_when_busy():
            task.run()


def main(arguments: Sequence[str] | None = None, has_parent: bool = False) -> int:
    """Returns the exit code. A process that `has_parent` leaves the time limit and a second Ctrl-C to that."""
    gc.set_threshold(*gc.get_threshold()[:2], 500)  # full collections, which find nothing, are a fifth of the imports
    atexit.register(gc.freeze)  # a last collection of all that PyTorch imported would hold up the exit for seconds
    atexit.register(give_back_memory)  # PyTorch's libraries read another 130 MB as they unload
    return run_as_process(partial(_run, arguments), has_parent)
