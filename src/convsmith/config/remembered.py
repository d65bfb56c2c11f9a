"""Remembering composed configs. Hydra takes 0.15 s for one, and many jobs differ in seed and folder alone."""

import copy
import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from convsmith.config.request import Request
from convsmith.core.files import HOME

Values = dict[str, Any]

COMPOSED: dict[str, Values] = {}  # a sweep hands these to its workers
_MOST_COMPOSED = 64
_OF_ONE_JOB = re.compile(r"seed=(?P<seed>0|[1-9]\d*)|run_dir='(?P<run_dir>[^'\\$]*)'")
# Any but our own interpolations may read the seed, the environment or the clock.
_MAY_VARY = re.compile(r"\$\{(?!by_(size|unit|data):|safe_flip:|safe_shift:|model\.input_size}|now:[^}]*}_sweep)")


def composed_once(request: Request, parts: Mapping[str, str], compose: Callable[[Request], Values]) -> Values:
    """What `compose` gives for `request`. It is called again once a file of conf/ or a part has changed.

    Args:
        request: Those with folders of the user's own are never remembered.
        parts: The config of each part that has no file, as text, that the request could choose.
        compose: Asks Hydra.
    """
    of_one_job = [match for text in request.overrides if (match := _OF_ONE_JOB.fullmatch(text))]
    shared = replace(request, overrides=tuple(text for text in request.overrides if not _OF_ONE_JOB.fullmatch(text)))
    files = {str(file): file.read_bytes() for file in (HOME / "conf").rglob("[!.]*.yaml")}
    inputs = ascii((shared.overrides, parts, files))
    has_other_files = request.config_dirs or request.has("hydra.searchpath")
    if has_other_files or _MAY_VARY.search(inputs) or shared.only("seed", "run_dir").overrides:
        return compose(request)

    key = hashlib.sha256(inputs.encode()).hexdigest()
    COMPOSED[key] = COMPOSED.pop(key) if key in COMPOSED else compose(shared)  # the latest stands last
    if len(COMPOSED) > _MOST_COMPOSED:
        del COMPOSED[next(iter(COMPOSED))]
    values = copy.deepcopy(COMPOSED[key])
    for match in of_one_job:
        values |= {"seed": int(match["seed"])} if match["seed"] else {"run_dir": match["run_dir"]}
    return values
