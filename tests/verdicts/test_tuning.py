import math

from hypothesis import given
from hypothesis import strategies as st

from convsmith.verdicts.tuning import MOST_TRIALS, WORST, Search, next_steps


def searched(start, *errors):
    searches = [Search(start) for _ in errors]
    error_of = {id(search): error for search, error in zip(searches, errors, strict=True)}
    while steps := next_steps(searches):
        for search, step in steps:
            assert step not in search.scores
            search.scores[step] = (error_of[id(search)](search.value(step)),) * 2
    return searches


def valley(best, diverges_above=math.inf):
    return lambda rate: WORST[0] if rate > diverges_above else math.log(rate / best) ** 2


@given(st.lists(st.integers(-8, 8), min_size=2, max_size=5))
def test_every_row_finds_its_best_rate_with_as_many_trials(powers):
    searches = searched(0.1, *(valley(0.1 * 2.0**power, diverges_above=0.3 * 2.0**power) for power in powers))
    assert [search.best for search in searches] == powers
    assert not any(search.is_at_edge for search in searches)
    assert {len(search.scores) for search in searches} == {max(map(abs, powers)) + 3}


def test_a_search_ends_where_nothing_changes_or_nothing_is_enough():
    (flat,), (endless,) = searched(0.1, lambda _: 1.0), searched(0.1, lambda rate: rate)
    assert (flat.best, len(flat.scores)) == (0, 3)
    assert endless.is_at_edge and len(endless.scores) == MOST_TRIALS


def test_whole_numbers_stay_whole_and_rates_stay_short():
    assert [Search(3).value(step) for step in (-3, -1, 2)] == [1, 2, 12]
    assert repr(Search(0.3).value(-2)) == "0.075"


def test_rivals_are_the_nearest_other_values_that_luck_may_have_put_behind():
    scores = {step: (error, 0.0) for step, error in {0: 10.0, -1: 10.1, -2: 10.1, 1: 11.0, 2: 14.0, 3: 30.0}.items()}
    assert Search(0.1, scores).rivals(deviation=1, difference=0.5) == [-1, -2]
    assert Search(1, scores).rivals(deviation=1, difference=0.5) == [1, 2]  # half of 1 is 1 again
    assert Search(1, scores).rivals(deviation=1, difference=6) == []
