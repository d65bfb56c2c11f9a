"""task=benchmark"""

import pickle
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self

import torch
from pydantic import PositiveFloat, PositiveInt, model_validator

from convsmith.analysis.complexity import describe_network, totals
from convsmith.benchmark.loops import packed_copy, synthetic_images
from convsmith.benchmark.overhead import MEASURES, measure_overhead
from convsmith.benchmark.peers import peer_network
from convsmith.benchmark.plan import LEAST_ROUNDS, Contender, Plan, Ratio, Timing, matrix_rate
from convsmith.config.compose import Job, compose
from convsmith.config.root import Config
from convsmith.core.devices import device_name
from convsmith.core.files import write_json
from convsmith.core.messages import UserError, info, show_fields, show_table, suggest
from convsmith.core.processes import cause_of_death, start_process
from convsmith.core.schema import OneOrMore, PathText, Schema
from convsmith.data.datasets.folders import FilesConfig
from convsmith.distributed.ranks import Ranks
from convsmith.runs.folder import task_outputs
from convsmith.runs.provenance import provenance
from convsmith.training.inputs import check_network

_OVERHEAD_ROUNDS = 3


class Options(Schema):
    contenders: OneOrMore[str]
    measure: Literal["step", "input", "overhead"]
    against: PathText | None
    rounds: PositiveInt | None
    interval: PositiveFloat
    minutes: PositiveFloat
    steps: PositiveInt | None
    warmup: PositiveInt
    table: dict[str, Contender]

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        for name in self.contenders:
            if name not in self.table:
                raise UserError(f"task.contenders: there is no {name}. {suggest(name, self.table)}")
        return self


def check(job: Job, options: Options) -> None:
    config = job.config
    check_network(config)
    if config.trainer.world_size > 1:
        raise UserError("task=benchmark times one device. Leave trainer.devices and trainer.num_nodes at 1.")
    if options.against and not (options.measure == "overhead" and Path(options.against, "src/convsmith").is_dir()):
        raise UserError("task.against names another checkout of convsmith, for task.measure=overhead.")
    if options.measure == "step" and any(options.table[name].loop == "peer" for name in options.contenders):
        with torch.device("meta"):
            peer_network(config.with_num_classes().network)


def run(job: Job, options: Options) -> None:
    source = "benchmark", job.request.without("run_dir").arguments()
    with task_outputs(job.config.run_dir, "benchmark", source, ["benchmark.json"]) as folder:
        (_overhead if options.measure == "overhead" else _benchmark)(job, options, folder)


def _overhead(job: Job, options: Options, folder: Path) -> None:
    overrides = job.request.only("data", "data.", "recipe.", "trainer.").overrides
    checkouts = {"ours": None} | ({"other": Path(options.against)} if options.against else {})
    rounds: dict[str, list[dict[str, float]]] = {name: [] for name in checkouts}
    for number in range(options.rounds or _OVERHEAD_ROUNDS):
        for name in reversed(checkouts) if number % 2 else checkouts:
            rounds[name].append(measure_overhead(overrides, checkouts[name]))
            info(f"Round {number + 1}, {name}: done")
    rows = []
    for key, text in MEASURES.items():
        medians = {name: statistics.median(one[key] for one in found) for name, found in rounds.items()}
        ratio = {"ratio": medians["ours"] / medians["other"]} if options.against else {}
        rows.append({"measure": text, **medians, **ratio})
    info()
    show_table(rows)
    origin = provenance(Ranks(job.config.trainer.device()), job.config.trainer.training_precision())
    found = {"command": job.request.arguments(), "measures": rows, "rounds": rounds, "provenance": origin}
    write_json(folder / "benchmark.json", found)


def _benchmark(job: Job, options: Options, folder: Path) -> None:
    config, has_images = job.config, job.request.has("data.root")
    read = config.data.read_index if isinstance(config.data, FilesConfig) else config.data.read  # none is held out
    found = read(training=True) if has_images else None
    config = config.with_num_classes(len(found.classes) if found else None)
    device = config.trainer.device()
    steps = options.steps or (8 if device.type == "cpu" and options.measure == "step" else 100)
    header = {
        "Network": "; ".join(describe_network(config.network, config.data.image_size).values()),
        "Data": f"{config.data.name}{'' if has_images else ', synthetic'}, batch {config.recipe.batch_size}",
        "Device": device_name(device),
        "Timing": f"{steps} {'steps' if options.measure == 'step' else 'batches of input'} a round",
    }
    show_fields(header)

    timings: dict[str, list[Timing]] = {name: [] for name in options.contenders}
    configs = {name: _config_of(job, options, name, config.data.num_classes) for name in timings}
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        images = (found.train or found.test) if found else synthetic_images(config, scratch)
        assert images is not None
        for packed in {options.table[name].packed for name in timings}:
            chosen = packed_copy(images, scratch / "pack") if packed else images
            (scratch / f"images-{packed}").write_bytes(pickle.dumps(chosen))
        for number, names in enumerate(_rounds(timings, options)):
            for name in reversed(names) if number % 2 else names:  # so that a drift favours nobody
                contender = options.table[name]
                file = str(scratch / f"images-{contender.packed}")
                settings = options.model_dump(include={"measure", "warmup"})
                plan = Plan(config=configs[name], contender=contender, steps=steps, images=file, **settings)
                timings[name].append(_time(name, plan, scratch))
                info(f"Round {number + 1}, {name}: {timings[name][-1].images_per_second:,.1f} images/s")

    rows = _sum_up(timings, configs, options)
    info()
    show_table([{key.replace("_", " "): value for key, value in row.items()} for row in rows])
    info(f"Ratios are to {options.contenders[0]}; low and high bound their 95% intervals.")
    if unsettled := _unsettled(timings, options.interval):
        info(f"Not known to within ±{options.interval:.0%}: {', '.join(unsettled)}.")
    rounds = {name: [timing.model_dump() for timing in each] for name, each in timings.items()}
    about = {"command": job.request.arguments(), **{key.lower(): text for key, text in header.items()}}
    origin = provenance(Ranks(device), config.trainer.training_precision())
    write_json(folder / "benchmark.json", {**about, "contenders": rows, "rounds": rounds, "provenance": origin})


def _rounds(timings: dict[str, list[Timing]], options: Options) -> Iterator[list[str]]:
    """Who runs in each round. `timings` grows meanwhile."""
    deadline, (reference, *others) = time.monotonic() + 60 * options.minutes, timings
    for _ in range(options.rounds or 1):
        yield [reference, *others]
    while not options.rounds and time.monotonic() < deadline:
        others = [name for name in _unsettled(timings, options.interval) if name in others]
        if not others and len(timings[reference]) >= LEAST_ROUNDS:
            return
        yield [reference, *others]


def _ratios(timings: dict[str, list[Timing]]) -> dict[str, Ratio]:
    rates = {name: [timing.images_per_second for timing in found] for name, found in timings.items()}
    reference, *others = rates
    return {name: Ratio.of(rates[name], rates[reference]) for name in others}


def _unsettled(timings: dict[str, list[Timing]], interval: float) -> list[str]:
    return [name for name, ratio in _ratios(timings).items() if not ratio.is_within(interval)]


def _config_of(job: Job, options: Options, name: str, classes: int) -> Config:
    config = compose(job.request.then(*options.table[name].overrides)).config.with_num_classes(classes)
    config = config.changed(trainer={"limit_train_batches": None, "checkpoint_minutes": 1e9})
    return config.changed(data={"workers": 0}) if options.measure == "input" else config


def _time(name: str, plan: Plan, scratch: Path) -> Timing:
    path = scratch / "plan.json"
    path.write_text(plan.model_dump_json())
    cache = {"TORCHINDUCTOR_CACHE_DIR": str(scratch / "compiled")}  # empty at first: round 1 shows the true cost
    with start_process([str(path)], cache, module="convsmith.benchmark") as process:
        if code := process.wait():
            raise UserError(f"The contender {name} {cause_of_death(code)}")
    return Timing.model_validate_json(path.with_suffix(".timing").read_bytes())


def _sum_up(timings: dict[str, list[Timing]], configs: dict[str, Config], options: Options) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    ratios = _ratios(timings)
    for name, found in timings.items():
        ratio = ratios.get(name, Ratio(1.0, None, None, len(found)))
        rates, config = [timing.images_per_second for timing in found], configs[name]
        rate, trainer = statistics.median(rates), config.trainer
        row = {
            "contender": name,
            "images_per_second": rate,
            "ratio": ratio.value,
            "low": ratio.low,
            "high": ratio.high,
            "rounds": len(rates),
            "peak_MB": round(max(timing.peak_memory_mb for timing in found)),
            "startup_s": statistics.median(timing.startup_seconds for timing in found),
            "compile_s": found[0].warmup_seconds,
        }
        if options.measure == "step":  # a backward pass costs two forward ones
            work = 3 * totals(config.network, config.data.image_size)["flops"] * rate
            row["matrix_rate_%"] = 100 * work / matrix_rate(trainer.device(), trainer.training_precision())
        rows.append(row)
    return rows
