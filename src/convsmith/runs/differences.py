"""What differs between two runs: in the config, the code, the data, the versions and the hardware."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from convsmith.config.root import Config
from convsmith.core.fingerprint import differences
from convsmith.runs.result import Result
from convsmith.runs.stored import StoredRun

SECTIONS = METHOD, CODE, DATA, VERSIONS, HARDWARE, OTHER = (
    "config",
    "code",
    "data",
    "versions",
    "hardware",
    "other settings",
)
_PLACES = "run_dir", "resume", "rerun", "logger.id", "logger.run_name"  # every run has its own
_DERIVED = "model.recipes.", "data.class_names", "data.recipe", "recipe.full_epochs"  # from a choice that is shown


class Change(NamedTuple):
    section: str
    what: str
    before: Any
    after: Any


def changes_between(one: StoredRun, other: StoredRun) -> list[Change]:
    """`OTHER` holds the keys that do not decide a run's numbers. A run without a result has only its config."""
    assert one.config is not None
    assert other.config is not None
    changes = [Change(METHOD, key, *values) for key, values in _method_changes(one.config, other.config).items()]
    if one.result and other.result:
        changes += _code_changes(one.result, other.result)
        facts, its_facts, unknown = _facts(one.result), _facts(other.result), unrecorded(one.result, other.result)
        for section in facts:
            changes += [
                change for change in _unequal(section, facts[section], its_facts[section]) if change[:2] not in unknown
            ]
    mine, theirs = _incidental(one.config), _incidental(other.config)
    changes += [change for change in _unequal(OTHER, mine, theirs) if change.what in mine.keys() & theirs.keys()]
    return sorted(changes, key=lambda change: SECTIONS.index(change.section))


def unrecorded(one: Result, other: Result) -> list[tuple[str, str]]:
    """The facts that cannot be compared, since a result lacks them, each with its section."""
    mine, theirs = _facts(one), _facts(other)
    return [
        (section, what)
        for section in (CODE, DATA)
        for what in mine[section]
        if None in (mine[section][what], theirs[section][what])
    ]


def _method_changes(one: Config, other: Config) -> dict[str, tuple[Any, Any]]:
    """Of a group with another choice, the keys that both choices have count too."""
    mine, theirs = one.method(), other.method()
    shared = {key: (value, theirs[key]) for key, value in mine.items() if theirs.get(key, value) != value}
    changes = one.differences(other) | {
        key: pair for key, pair in shared.items() if not key.endswith((".name", ".kind"))
    }
    return dict(sorted(changes.items()))


def _unequal(section: str, one: Mapping[str, Any], other: Mapping[str, Any]) -> list[Change]:
    pairs = {key: (one.get(key), other.get(key)) for key in {**one, **other}}
    return [Change(section, key, before, after) for key, (before, after) in pairs.items() if before != after]


def _incidental(config: Config) -> dict[str, Any]:
    keys = config.flat().items()
    return {
        key: value
        for key, value in keys
        if not (config.decides_numbers(key) or key in _PLACES or key.startswith(_DERIVED))
    }


def _code_changes(one: Result, other: Result) -> list[Change]:
    """In the user's parts and callbacks. A result without their fingerprints has those of whole files."""
    if one.code is None or other.code is None:
        return _unequal(CODE, *({name: digest[:12] for name, digest in run.plugins.items()} for run in (one, other)))
    changes = []
    for label, names in differences(one.code, other.code).items():
        if label in one.code and label in other.code:
            changes.append(Change(CODE, label, "as it was", f"changed in {', '.join(names)}" if names else "changed"))
        elif "=" not in label:  # a part that only one has is among the config's changes
            changes.append(Change(CODE, label, *("yes" if label in code else "no" for code in (one.code, other.code))))
    return changes


def _facts(result: Result) -> dict[str, dict[str, Any]]:
    def over_its_starts(section: str) -> dict[str, str]:
        """A resumed run may have had several values."""
        records = [record for start in result.starts if isinstance(record := start.get(section), dict)]
        keys = dict.fromkeys(key for record in records for key in record)
        return {key: ", then ".join(dict.fromkeys(str(record.get(key)) for record in records)) for key in keys}

    fingerprints = {
        "images and labels": result.data_fingerprint,
        "test images": result.test_fingerprint,
        "starting weights": result.checkpoint_digest or "none",
    }
    return {
        CODE: {
            "convsmith's commit": result.provenance.get("commit") or "none",
            "convsmith's training code": result.provenance.get("source"),
        },
        DATA: {name: digest and digest[:12] for name, digest in fingerprints.items()},
        VERSIONS: over_its_starts("versions"),
        HARDWARE: over_its_starts("hardware") | {"images in a BatchNorm pass": result.batchnorm_images},
    }
