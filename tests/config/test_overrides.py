"""Properties of the override parser, against Hydra's own grammar."""

from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import assume, given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from convsmith.config.request import Request, quoted

AWKWARD = st.lists(st.sampled_from([*"\\'\"${},[]()=:~+@# .é漢1a/", "${", "null", "${seed}"]), min_size=1).map("".join)
OVERRIDES = st.lists(st.tuples(st.sampled_from(["seed", "model", "model.depth", "recipe.lr"]), st.integers(0, 9)))


def as_hydra_reads(override):
    value = OverridesParser.create().parse_override(override).value()
    return OmegaConf.create({"key": value}).key


@given(AWKWARD | st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1))
def test_quoted_text_stays_that_text(text):
    assume(text != "???")  # OmegaConf's mark for a missing value
    assert as_hydra_reads(f"run_dir={quoted(text)}") == text


@given(AWKWARD)
def test_a_typed_path_stays_that_path(path):
    assume(path != "null" and path[0] not in "'\"" and "${" not in path)  # these mean what they mean to Hydra
    (override,) = Request.parse([f"data.root={path}"]).overrides
    assert as_hydra_reads(override) == path


@given(OVERRIDES, OVERRIDES)
def test_the_last_override_of_a_key_wins(first, second):
    request = Request.parse(f"{key}={value}" for key, value in first).then(*(f"{key}={value}" for key, value in second))
    for key, value in dict(first + second).items():
        assert request.value(key) == str(value)
    kept, dropped = request.only("model."), request.without("model.")
    assert sorted(kept.overrides + dropped.overrides) == sorted(request.overrides)
    assert not (kept.has("model") or dropped.has("model.depth"))
