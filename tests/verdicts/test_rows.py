"""What a comparison decides before it trains: rows, widths, and refusals."""

from pathlib import Path

import pytest
import yaml

import convsmith
from convsmith.config.request import Request
from convsmith.sweeps.experiment import read_experiment
from convsmith.tasks.compare import plan_comparison
from convsmith.tasks.dispatch import check_job, prepare
from tests.support import REPOSITORY, TINY, make_tree, refuse

DIGITS = "data=digits", "model.depth=8", "trainer.accelerator=cpu"


def planned(*overrides, experiment=None):
    task = prepare(Request.parse(["task=compare", *overrides], sweeping=True))
    return plan_comparison(task.job, task.options, experiment and read_experiment(experiment), check_job)


def counted_by_torch(contender):
    overrides = contender.matched.row.request.overrides
    network = convsmith.create_model(contender.config.model.name, *(o for o in overrides if not o.startswith("model=")))
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize(
    "compared", ["model=pyramidnet,pyramidnet_mul,resnet", "model.growth=additive,stagewise", "conv=standard,steerable"]
)
def test_a_typed_width_is_the_baselines_and_the_rows_get_its_parameters(compared):
    baseline, *rows = planned(*DIGITS, "model=pyramidnet", "model.alpha=20", compared).contenders
    assert baseline.config.model.alpha == 20
    for row in rows:
        assert row.baseline == baseline.name and row.matched.is_matched and row.matched.width
        assert counted_by_torch(row) == pytest.approx(counted_by_torch(baseline), rel=0.05)


def test_flops_can_be_matched_and_equal_costs_keep_their_width():
    baseline, deeper = planned(*TINY, "model.alpha=60", "model.depth=8,14", "task.match=flops").contenders
    assert deeper.matched.method.costs["flops"] == pytest.approx(baseline.matched.method.costs["flops"], rel=0.05)
    same = planned(*TINY, "activation=relu,gelu").contenders[1]
    assert same.matched.is_matched and same.config.model.alpha == 12 and not same.matched.width


def test_compared_keys_are_neither_matched_nor_tuned():
    comparison = planned(*TINY, "model.alpha=12,24", "recipe.lr=0.1,0.3")
    assert comparison.keys == []
    cells = [(one.config.model.alpha, one.config.recipe.lr) for one in comparison.contenders]
    assert cells == [(12, 0.1), (12, 0.3), (24, 0.1), (24, 0.3)]
    assert [one.matched.is_matched for one in comparison.contenders[1:]] == [True, False, False]
    grid = planned(*TINY, "model.alpha=12,24", "conv=standard,steerable").contenders
    assert [one.matched.is_matched for one in grid[1:]] == [True, False, False]


def test_an_idea_is_judged_on_equal_data():
    rows = planned(*TINY, "activation=relu,gelu", "data.train_fraction=1,0.25").contenders
    assert [one.baseline for one in rows] == [None, rows[0].name, rows[0].name, rows[1].name]


def test_models_share_the_baselines_recipe():
    baseline, row = planned(*DIGITS, "model=pyramidnet,pyramidnet_fast").contenders
    assert (row.config.recipe, row.config.optimizer) == (baseline.config.recipe, baseline.config.optimizer)


def test_pretrained_weights_keep_their_width(digits_run):
    row = planned(f"checkpoint={digits_run}", "head=linear,fc", "head.width=64", "task.tune=[]").contenders[1]
    assert row.config.model.alpha == 12 and "starting weights" in row.matched.hindrance
    scratch, pretrained = planned(*TINY, f"checkpoint=null,{digits_run}", "task.tune=[]").contenders
    assert (scratch.config.checkpoint, pretrained.config.checkpoint) == (None, str(digits_run))


def test_a_row_that_nothing_is_compared_with_is_left_out():
    rows = [{"name": "a"}, {"name": "b"}, {"name": "c", "baseline": "b", "overrides": ["activation=gelu"]}]
    Path("mine.yaml").write_text(yaml.safe_dump({"title": "T", "overrides": list(TINY), "rows": rows}))
    assert [one.name for one in planned("experiment=mine.yaml", experiment=Path("mine.yaml")).contenders] == ["b", "c"]


@pytest.mark.parametrize(
    ("first", "second", "tuned"),
    [(["recipe.lr=0.3"], [], []), ([], ["optimizer=adamw", "recipe.lr=0.003"], ["recipe.lr"])],
)
def test_an_experiments_rate_is_compared_only_if_it_is_all_that_differs(first, second, tuned):
    rows = [{"name": "a", "overrides": first}, {"name": "b", "overrides": second}]
    Path("mine.yaml").write_text(yaml.safe_dump({"title": "T", "overrides": list(TINY), "rows": rows}))
    assert planned("experiment=mine.yaml", experiment=Path("mine.yaml")).keys == tuned


def test_a_row_that_cannot_be_matched_says_why():
    row = planned(*TINY, "head=linear,fc").contenders[1]
    assert not row.matched.is_matched and "model.alpha" in row.matched.hindrance


@pytest.mark.slow
def test_a_parts_keys_go_to_its_row_alone():
    plugin = f"plugins={REPOSITORY}/examples/squeeze_excite.py"
    basic, se = planned(*TINY, plugin, "model.unit=basic,se", "model.reduction=2").contenders
    assert (basic.config.has("model.reduction"), se.config.flat()["model.reduction"]) == (False, 2)
    names = [one.name for one in planned(*TINY, "conv=standard,steerable", "conv.order=1,2").contenders]
    assert names == ["conv=standard", "conv=steerable conv.order=1", "conv=steerable conv.order=2"]


def test_an_experiment_gives_rows_baselines_and_keys():
    rows = [
        {"name": "a"},
        {"name": "wide", "overrides": ["model.alpha=30"]},
        {"name": "b", "overrides": ["activation=gelu"]},
        {"name": "c", "baseline": "b", "match": "none", "overrides": ["conv=steerable"]},
    ]
    values = {"title": "T", "seeds": [5, 6], "overrides": list(TINY), "compare": {"margin": 2, "metric": "loss"}}
    Path("mine.yaml").write_text(yaml.safe_dump(values | {"rows": rows}))
    comparison = planned("experiment=mine.yaml", "task.margin=0.1", experiment=Path("mine.yaml"))
    assert {row.name: baseline.name for row, baseline in comparison.baselines.items()} == {"wide": "a", "c": "b"}
    assert [one.config.model.alpha for one in comparison.contenders] == [12, 30, 12, 12]
    assert (comparison.options.margin, comparison.options.metric) == (0.1, "loss")
    assert [comparison.contenders[0].runs(number)[0].seed for number in range(3)] == [5, 6, 7]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("", "needs a key with several values"),
        ("activation=relu,relu", "there twice"),
        ("activation=relu,gelo", "Did you mean gelu?"),
        ("conv=standard,steerable conv.ordr=2", "conv.ordr is not a setting"),
        ("trainer.log_every_n_steps=5,6", "are the same method"),
        ("seed=0,1", "would share seeds"),
        ("data.split_seed=0,1 task.split=validation", "different images"),
        ("activation=relu,gelu task.metric=los", "Did you mean loss?"),
        ("activation=relu,gelu task.tune=[recipe.lrr]", "Did you mean recipe.lr?"),
        ("activation=relu,gelu task.tune=recipe.mixup", "Type one to start from"),
        ("activation=relu,gelu task.tune=model.alpha", "cannot be tuned"),
        ("activation=relu,gelu head=fc head.width=8 task.tune=head.width", "decides the cost"),
        ("activation=relu,gelu task.lengths=[0.9]", "different whole numbers"),
        ("activation=relu,gelu task.max_seeds=2", "task.max_seeds"),
        ("activation=relu,gelu -m", "Leave -m out"),
        ("recipe.cutout=range(200)", "the limit is 100"),
    ],
)
def test_bad_comparisons_are_refused_before_anything_is_written(overrides, message):
    assert message in refuse("task=compare", *TINY, *overrides.split())
    assert not Path("runs").exists()


def test_a_folder_with_other_files_is_left_alone():
    Path("mine").mkdir()
    Path("mine/report.md").write_text("mine")
    assert "exists already" in refuse("task=compare", *TINY, "activation=relu,gelu", "run_dir=mine")
    assert [path.name for path in Path("mine").iterdir()] == ["report.md"]


@pytest.fixture
def fine_tuning(photos_run):
    return f"checkpoint={photos_run}", f"data.root={make_tree('new', (('train', 30), ('val', 2)))}"


@pytest.mark.slow
def test_a_default_that_one_row_cannot_take_is_given_up_by_all(photos, fine_tuning):
    fast = "model=pyramidnet_fast", "model.alpha=1.5", "data=folder", f"data.root={photos}", "data.image_size=24"
    rows = planned(*fast, "recipe.flip=true", "head=linear,fc", "head.width=8", "norm=batch,group", "task.match=none")
    assert [(one.config.recipe.sizes, one.config.recipe.mirror_filters) for one in rows.contenders] == [([], False)] * 4
    rows = planned(*fine_tuning, "activation=own,gelu")
    assert [one.config.recipe.name for one in rows.contenders] == ["retrain"] * 2
    rows = planned(*fine_tuning, "recipe.freeze=backbone", "loss=cross_entropy,bce")
    assert [one.config.recipe.name for one in rows.contenders] == ["finetune"] * 2


@pytest.mark.slow
def test_probes_have_no_rate_to_tune(fine_tuning):
    comparison = planned(*fine_tuning, "recipe.freeze=backbone", "recipe.balance=none,logits")
    assert comparison.keys == [] and all(one.config.recipe.is_probe for one in comparison.contenders)
    comparison = planned(*fine_tuning, "recipe.freeze=backbone,none")
    assert [key in one.settings for one in comparison.contenders for key in comparison.keys] == [False, True]
