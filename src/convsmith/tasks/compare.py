"""task=compare"""

import textwrap
import time
from contextlib import closing
from itertools import count
from pathlib import Path

from convsmith.config.compose import Job
from convsmith.config.request import Request
from convsmith.config.root import Config
from convsmith.config.sections import ServiceConfig
from convsmith.core.files import write_file, write_json, writing
from convsmith.core.messages import Interrupted, info, show_table
from convsmith.core.registry import REGISTRY
from convsmith.core.schema import validate
from convsmith.reports.commands import command, new_place
from convsmith.reports.further import interval_table
from convsmith.reports.grid import grid_table
from convsmith.reports.page import FILES, HTML, TABLE, write_page
from convsmith.reports.tables import for_reading
from convsmith.reports.web_page import Preface
from convsmith.runs.folder import locked, make_folder, require_absent, require_no_run
from convsmith.sweeps.experiment import Experiment, find_experiment, read_experiment, slug_of
from convsmith.sweeps.planning import Check
from convsmith.verdicts.comparison import Comparison
from convsmith.verdicts.contenders import Contender
from convsmith.verdicts.matching import match_rows
from convsmith.verdicts.methods import Methods
from convsmith.verdicts.options import Options
from convsmith.verdicts.plan import environments_for, show_plan
from convsmith.verdicts.rows import experiment_rows, typed_rows
from convsmith.verdicts.sentences import sentence
from convsmith.verdicts.store import Store
from convsmith.verdicts.training import Training
from convsmith.verdicts.verdict import VERDICT, Verdict, as_groups, judge

_FOLDER = "runs/compare"  # always the same, so that a repeated command and the next idea find the finished runs
_RUNS, _EARLIER, _MARK = "runs", "earlier", ".comparison"
_EXPLANATION = (
    "The table has the mean ± the sample deviation of n seeds, on {} images after the last epoch. A row is compared "
    "with as many of its baseline's seeds as it has itself. Smoothing and distillation shift the loss."
)
_LEFT_TO_THE_FILES = ("Time", "Top-5 error (%)", "Remarks")


def run(job: Job, options: Options, check_job: Check) -> Verdict | None:
    """None after a dry run."""
    folder = Path(job.config.run_dir or _FOLDER).absolute()
    require_no_run(folder)
    if not (folder / _MARK).exists():
        require_absent(folder, VERDICT, *FILES, _RUNS, _EARLIER)
    name = job.config.experiment
    experiment = read_experiment(find_experiment(name, job.request)) if name else None
    comparison = plan_comparison(job, options, experiment, check_job)
    environments = environments_for(comparison)
    if comparison.options.dry_run:
        show_plan(comparison, Store(folder / _RUNS), environments)
        return None

    with locked(make_folder(str(folder), "")):
        write_file(folder / _MARK, "")
        store = Store(folder / _RUNS)
        show_plan(comparison, store, environments)
        _put_earlier_verdict_aside(folder)
        with closing(Training(store, environments, comparison.options, check_job)) as training:
            try:
                comparison.run(training)
            except Interrupted:
                info("Stopped. Repeat the command to go on.")
                raise
        verdict = _verdict(job, comparison, training.slots)
        _publish(verdict, comparison, folder, job.config, experiment)
    return verdict


def plan_comparison(job: Job, options: Options, experiment: Experiment | None, check_job: Check) -> Comparison:
    """Checks and matches the rows. It reads their images, and writes nothing."""
    methods = Methods(check_job)
    typed = job.request.without("task", "task.", "experiment", "run_dir")
    if experiment:
        untyped = {key: value for key, value in experiment.compare.items() if not job.request.has(f"task.{key}")}
        options = validate(Options, options.model_dump() | untyped, "compare.")
    if options.metric in REGISTRY.choices("metric") and not (typed.has("metrics") or experiment):
        typed = typed.then(f"metrics=[{options.metric}]")
    rows = experiment_rows(experiment, typed, options.match) if experiment else typed_rows(typed, options.match)
    return Comparison([Contender(row, methods, options.split) for row in match_rows(rows, methods)], options)


def _put_earlier_verdict_aside(folder: Path) -> None:
    """Nothing is replaced, and a comparison that is stopped leaves no verdict that could pass for its own."""
    if files := [folder / name for name in (*FILES, VERDICT) if (folder / name).exists()]:
        date = time.strftime("%Y-%m-%d_%H-%M-%S", time.localtime(files[-1].stat().st_mtime))
        names = (date if number == 1 else f"{date}_{number}" for number in count(1))
        place = next(path for name in names if not (path := folder / _EARLIER / name).exists())
        with writing(place):
            place.mkdir(parents=True)
            for file in files:
                file.rename(place / file.name)


def _verdict(job: Job, comparison: Comparison, at_a_time: int) -> Verdict:
    verdict = Verdict(
        metric=comparison.options.metric,
        higher_is_better=comparison.higher_is_better,
        split=comparison.options.split,
        margin=comparison.options.chosen_margin,
        max_seeds=comparison.options.max_seeds,
        out_of_time=comparison.is_out_of_time,
        lacks_lengths=bool({*comparison.options.lengths} - {1}) and not comparison.has_lengths,
        command=job.request.arguments(),
        rows=[judge(row, comparison, at_a_time) for row in comparison.baselines],
    )
    for row in verdict.rows:
        row.sentence = sentence(row, verdict)
    return verdict


def _publish(
    verdict: Verdict, comparison: Comparison, folder: Path, config: Config, experiment: Experiment | None
) -> None:
    groups, sentences = as_groups(comparison, verdict), [row.sentence for row in verdict.rows]
    notes = [experiment.note] if experiment and experiment.note else []
    title = experiment.title if experiment else "Verdict"
    outcomes = [(row.outcome, row.sentence) for row in verdict.rows]
    again = Request.of_arguments(verdict.command).then(f"run_dir={new_place(folder)}")  # or it would find its runs
    preface = Preface(title, [*notes, _EXPLANATION.format(verdict.split)], [command(*again.arguments())], outcomes)
    figures = write_page(folder, preface, groups, comparison.options.photographs)
    write_json(folder / VERDICT, verdict.model_dump())
    for text in (*sentences, *notes):
        info("\n" + textwrap.fill(text, 110, break_on_hyphens=False, break_long_words=False))
    table = [{key: cell for key, cell in row.items() if key not in _LEFT_TO_THE_FILES} for row in for_reading(groups)]
    for rows in filter(None, (table, grid_table(groups), interval_table(groups))):
        info()
        show_table(rows)
    info(f"Wrote {folder / HTML}, report.md with its figures, and {VERDICT}")
    if config.logger.name != "local":
        _log(verdict, figures, folder, config)


def _log(verdict: Verdict, figures: list[Path], folder: Path, config: Config) -> None:
    from convsmith.training.loggers.base import create_dashboard_logger  # it imports Lightning

    settings = config.logger.with_identity()
    if isinstance(settings, ServiceConfig):
        settings = settings.model_copy(update={"group": settings.group or folder.name})
    logger = create_dashboard_logger(config.changed(logger=settings), folder, first_step=0)
    assert logger is not None
    for row in verdict.rows:
        numbers = row.model_dump(include={"difference", "low", "high", "seeds"}, exclude_none=True)
        name = slug_of(row.row).replace("+", "_")  # which MLflow refuses
        logger.log_metrics({f"verdict/{name}/{key}": value for key, value in numbers.items()}, 0)
    logger.log_pictures({f"verdict/{path.stem}": path for path in figures}, 0)
    logger.log_tables({"verdict/table": folder / TABLE}, 0)
    logger.finalize("success")
    logger.finish(0, verdict.model_dump())
