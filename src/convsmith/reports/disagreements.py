"""The classes and the test images on which two rows differ most, from their runs' predictions.csv."""

import csv
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean

from convsmith.core.files import as_written
from convsmith.reports.baselines import same_test_images
from convsmith.reports.groups import Group
from convsmith.reports.plots import baseline_of
from convsmith.reports.tables import signed
from convsmith.reports.thumbnails import Thumbnails
from convsmith.runs.folder import PREDICTIONS

_MOST_PAIRS, _MOST_SEEDS = 8, 10
_CLASSES, _IMAGES_EACH_WAY = 10, 6
Key = tuple[str, str]  # an image's name and its label


@dataclass
class Answers:
    """The classes that a row's seeds have given one image."""

    label: str
    place: str  # its line in a predictions.csv
    classes: Counter[str] = field(default_factory=Counter)
    sureness: float = 0.0  # the sum of their probabilities

    @property
    def error(self) -> float:
        return 1 - self.classes[self.label] / self.classes.total()

    def describe(self, is_right: bool) -> str:
        """The right answer, or else the commonest wrong one, with its number of seeds."""
        name, count = next(pair for pair in self.classes.most_common() if (pair[0] == self.label) == is_right)
        return name if self.classes.total() == 1 else f"{name} ({count} of {self.classes.total()})"


@dataclass(frozen=True)
class Example:
    name: str
    label: str
    answer: str  # of the row that is right more often
    other_answer: str
    picture: str | None  # as a data: URL


@dataclass(frozen=True)
class Disagreement:
    row: str
    other: str
    classes: list[dict[str, str]]  # a table
    better: list[Example]  # where the row is right more often
    worse: list[Example]


def disagreements(groups: Sequence[Group], photographs: bool) -> list[Disagreement]:
    """For the first rows, each against its baseline. If no row has one, against the first row."""
    answers: dict[str, dict[Key, Answers]] = {}
    thumbnails, found = Thumbnails(photographs), []
    for group, other in islice(_pairs(groups), _MOST_PAIRS):
        for one in (group, other):
            answers[one.name] = answers.get(one.name) or _answers_of(one)
        mine, theirs = answers[group.name], answers[other.name]
        if not (mine and theirs):
            continue
        config = group.finished[0].config
        assert config is not None
        picture_of = partial(thumbnails.of, config.data)
        better, worse = _examples(mine, theirs, picture_of), _examples(theirs, mine, picture_of)
        found.append(
            Disagreement(group.name, other.name, _class_table(mine, theirs, group.name, other.name), better, worse)
        )
    return found


def _pairs(groups: Sequence[Group]) -> Iterator[tuple[Group, Group]]:
    """Predictions are those of the test images at the usual size."""
    scored = [group for group in groups if group.results and group.size is None and group.split == "test"]
    has_baselines = any(group.comparison for group in scored)
    for group in scored:
        other = baseline_of(group, scored) if has_baselines else scored[0]
        if other and other.row != group.row and same_test_images(group.finished[0], other.finished[0]):
            yield group, other


def _answers_of(group: Group) -> dict[Key, Answers]:
    """A seed without a readable file, such as one that diverged, is left out."""
    answers: dict[Key, Answers] = {}
    for run in (fold for seed in group.finished[:_MOST_SEEDS] for fold in seed.folds or [seed]):
        for line, (name, label, taken, probability) in enumerate(_predictions(run.folder), 2):
            if (name, label) not in answers:
                answers[name, label] = Answers(label, f"line {line} of {run.folder.name}/{PREDICTIONS}")
            found = answers[name, label]
            found.classes[taken] += 1
            found.sureness += probability
    return answers


def _predictions(folder: Path) -> list[tuple[str, str, str, float]]:
    try:
        with (folder / PREDICTIONS).open(encoding="utf-8-sig", newline="") as file:
            return [
                (
                    as_written(row["file"]),
                    as_written(row["label"]),
                    as_written(row["class_1"]),
                    float(row["probability_1"]),
                )
                for row in csv.DictReader(file)
            ]
    except (OSError, ValueError, KeyError, TypeError, AttributeError, csv.Error):
        return []


def _examples(
    one: dict[Key, Answers], other: dict[Key, Answers], picture_of: Callable[[str], str | None]
) -> list[Example]:
    """Where `one` is right more often: the largest gaps, and among those the surest answers."""
    if one.keys() != other.keys():  # the two name their images differently
        return []
    gaps = {key: (other[key].error - one[key].error, one[key].sureness + other[key].sureness) for key in one}
    largest = sorted((key for key in gaps if gaps[key][0] > 0), key=gaps.__getitem__, reverse=True)[:_IMAGES_EACH_WAY]
    examples = []
    for name, label in largest:
        picture, answers = picture_of(name), one[name, label]
        shown_name = name if picture else answers.place  # a file's name may be as private as its picture
        examples.append(Example(shown_name, label, answers.describe(True), other[name, label].describe(False), picture))
    return examples


def _class_table(
    mine: dict[Key, Answers], theirs: dict[Key, Answers], name: str, other_name: str
) -> list[dict[str, str]]:
    errors, others = _class_errors(mine), _class_errors(theirs)
    sizes = Counter(label for _, label in mine)
    gaps = {label: errors[label] - others[label] for label in errors if label in others}
    return [
        {
            "Class": label,
            "Images": f"{sizes[label]:,}",
            f"Error (%) of {name}": f"{errors[label]:.2f}",
            f"of {other_name}": f"{others[label]:.2f}",
            "Difference": signed(gaps[label]),
        }
        for label in sorted(gaps, key=lambda label: -abs(gaps[label]))[:_CLASSES]
    ]


def _class_errors(answers: dict[Key, Answers]) -> dict[str, float]:
    errors = defaultdict(list)
    for found in answers.values():
        errors[found.label].append(found.error)
    return {label: 100 * fmean(values) for label, values in errors.items()}
