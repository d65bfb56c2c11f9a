import re
import shlex
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from torch import nn

import convsmith
from convsmith.core import plugins
from convsmith.core.registry import REGISTRY
from tests.support import (
    REPOSITORY,
    TINY,
    At,
    assert_same_run,
    call,
    checkpoint_of,
    config_of,
    picture,
    refuse,
    result_of,
    rows_of,
    succeed,
    write_plugin,
)

PARTS = Path(__file__).with_name("parts.py")
MINE = f"plugins={PARTS}"
SHORT = ("data=digits", "recipe.epochs=2", "trainer.limit_train_batches=4", "trainer.accelerator=cpu")
ALL_MINE = (MINE, *SHORT, "model=tiny_net", "conv=separable", "head=power_pool", "optimizer=rmsprop", "recipe.sam=0.05")
TRAP = "import pathlib; pathlib.Path('imported').touch()\n"


def write_arrays(side):
    random, arrays = np.random.default_rng(0), {}
    for split, count in {"train": 26, "test": 8}.items():
        labels = np.arange(count) % 2
        pixels = random.integers(60, size=(count, side, side)) + 150 * labels[:, None, None]
        arrays |= {split: pixels.astype(np.uint8), f"{split}_labels": labels}
    np.savez("mine.npz", **arrays)
    return "data=arrays", "data.path=mine.npz"


@pytest.fixture(scope="module")
def plugin_run(once):
    return once("plugin_run", lambda folder: succeed(*ALL_MINE, f"run_dir={folder}"))


def test_parts_are_choices_with_typed_keys():
    assert {"tiny_net", "gated", "separable", "power_pool", "arrays", "rmsprop"} <= set(
        re.findall(r"\w+", succeed(MINE, "--help"))
    )
    network = convsmith.create_model("tiny_net", MINE, "model.width=5", "model.kernels=[5,3]", "model.act=gelu")
    module = network.backbone.module
    assert (module.first.weight.shape, type(module.act), network.head.classifier.in_features) == (
        (5, 3, 5, 5),
        nn.GELU,
        5,
    )
    assert module.norm.eps == 0.01 and (module.first.bias == 0.25).all() and module.norm.num_batches_tracked == 0
    assert "tiny_net" not in succeed("--help")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("model=tiny_net model.widht=3", "Did you mean model.width?"),
        ("model=tiny_net +model.widht=3", "model.widht"),
        ("model=tiny_net model.width=wide", "model.width"),
        ("model=tiny_net model.act=tanh", "'relu' or 'gelu'"),
        ("model=pyramidnet model.unit=gated model.kernel=big", "model.kernel"),
        ("model=pyramidnet model.kernel=5", "model.kernel"),
        ("model=pyramidnet model.unit=gatd", "Did you mean gated?"),
        ("data=arrays", "data.path"),
        ("optimizer=rmsprop recipe.momentum=0.5", "SGD's"),
        ("model=tiny_net trainer.activation_checkpointing=true", "activation_checkpointing"),
        ("plugins=absent.py", "absent.py"),
        ("plugins=absent_package", "absent_package"),
    ],
)
def test_typos_are_refused(arguments, named):
    assert named in refuse(MINE, "data=digits", *arguments.split())
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("group", "definition", "chosen", "named"),
    [
        ("model", "def pyramidnet(): ...", "", "taken by convsmith"),
        ("unit", "def basic(in_channels, out_channels, stride): ...", "", "taken by convsmith"),
        ("model", "def mine(width=3): ...", "", "width of the model mine needs a type annotation"),
        ("model", "def mine(act: nn.Module = nn.ReLU()): ...", "", "cannot be typed"),
        ("head", "def mine(channels): ...", "", "channels, num_classes"),
        ("modle", "def mine(): ...", "", "Did you mean model?"),
        ("model", "def mine(): return nn.Flatten()", "model=mine", "[N, 192]"),
        ("model", "def mine(): return None", "model=mine", "not an nn.Module"),
        ("unit", "def mine(a, b, s): return nn.Conv2d(a, b, 1)", "model.unit=mine", "must give [N, 24, 4, 4]"),
        ("unit", "def mine(a, b, s, depth: int = 1): ...", "model.unit=mine", "depth of the unit mine is taken"),
        ("conv", "def mine(conv): return nn.Identity()", "conv=mine", "must give"),
        ("head", "def mine(c, n): return nn.Conv2d(c, n, 1)", "head=mine", "must give [N, 10]"),
        ("data", "def mine(): return {'train': [(torch.ones(1), 0)], 'test': []}", "data=mine", "train[0]"),
        ("optimizer", "def mine(params, lr): return torch.optim.SGD(params[1:], lr)", "optimizer=mine", "leaves out 1"),
        ("optimizer", "def mine(params, lr): return torch.optim.LBFGS(params, lr)", "optimizer=mine", "LBFGS"),
    ],
)
def test_a_wrong_part_gets_a_short_message_before_any_work(group, definition, chosen, named):
    plugin = write_plugin(f"@convsmith.register('{group}')\n{definition}")
    assert named in refuse(*(SHORT if chosen == "model=mine" else TINY), plugin, *chosen.split())
    assert not Path("runs").exists()


def test_two_plugins_cannot_share_a_name():
    write_plugin("@convsmith.register('model')\ndef tiny_net(): ...")
    assert f"taken by {PARTS}" in refuse(f"plugins=[{PARTS},mine.py]")


@pytest.mark.parametrize("body", ["1 / 0", "@convsmith.register('model')\ndef mine(): return 1 / 0"])
def test_an_error_in_a_plugin_keeps_its_traceback(body):
    with pytest.raises(ZeroDivisionError) as caught:
        call(write_plugin(body), "model=mine", "data=digits")
    assert caught.traceback[-1].path == Path("mine.py").absolute()


def test_every_parameter_is_trained_and_saved(plugin_run):
    start = convsmith.create_model("tiny_net", *ALL_MINE, "seed=0").state_dict()
    trained = checkpoint_of(plugin_run)["state_dict"]
    assert {"backbone.module.gain", "head.power"} <= set(trained)
    assert [name for name in start if torch.equal(start[name], trained[name])] == ["backbone.module.spare"]
    groups = checkpoint_of(plugin_run)["optimizer_states"][0]["param_groups"]
    assert {group["weight_decay"] for group in groups} == {0.02} and config_of(*ALL_MINE).recipe.lr == 0.003
    for optimizer in ("sgd", "adamw", "muon"):
        convsmith.train(MINE, *SHORT, "model=tiny_net", f"optimizer={optimizer}", f"run_dir={optimizer}")
        assert checkpoint_of(optimizer)["state_dict"]["backbone.module.gain"] != 1


def test_the_recipe_decides_a_registered_optimizers_weight_decay_when_it_is_typed():
    module, _ = convsmith.configure(*ALL_MINE, "recipe.weight_decay=0.5", "recipe.decay_bn_and_bias=false")
    decays = {
        p.ndim > 1: group["weight_decay"]
        for group in module.configure_optimizers().param_groups
        for p in group["params"]
    }
    assert decays == {True: 0.5, False: 0}


def test_the_printed_command_resumes_exactly_and_a_changed_plugin_is_refused(plugin_run, capsys):
    shutil.copy(PARTS, "parts.py")
    with pytest.raises(KeyboardInterrupt):
        stop = At(5, lambda _: signal.raise_signal(signal.SIGINT))
        convsmith.train(*ALL_MINE, "plugins=parts.py", "run_dir=run", callbacks=[stop])
    command = shlex.split(capsys.readouterr().out.splitlines()[-1])[1:]
    assert "plugins=" in refuse("resume=run")
    Path("parts.py").write_text(PARTS.read_text().replace("0.25", "0.5"))
    assert "from parts.py has changed" in refuse(*command)
    Path("parts.py").write_text(Path("run/plugins/parts.py").read_text() + "# a comment")
    succeed(*command)
    assert_same_run("run", plugin_run)
    assert result_of("run")["plugins"] == result_of(plugin_run)["plugins"] != {}


@pytest.mark.slow
def test_a_plugins_network_is_evaluated_analysed_and_exported(plugin_run):
    picture((9, 9, 9)).save("x.png")
    for task, *more in (["evaluate"], ["summary"], ["filters"], ["predict", "input=x.png"], ["export"]):
        succeed(f"task={task}", MINE, f"checkpoint={plugin_run}", *more, f"run_dir={task}")
    assert result_of("evaluate")["loss"] == pytest.approx(result_of(plugin_run)["loss"])
    flops = 8 * 8 * (3 * 9 + 3 * 8) + 4 * 4 * (8 * 9 + 8 * 8) + 8 * 10
    assert int(rows_of("summary/summary.csv")[-1]["flops"]) == flops
    images = torch.randn(2, 3, 8, 8)
    assert torch.equal(convsmith.load_model("export", MINE)(images), convsmith.load_model(plugin_run, MINE)(images))
    assert str(PARTS.parent) not in Path("export/model.json").read_text()
    assert "parts.py" in refuse("task=evaluate", "checkpoint=export")


@pytest.mark.parametrize("conv", ["standard", "steerable", "separable"])
def test_a_registered_model_and_unit_take_every_conv_and_head(conv):
    for head in ("linear", "dct", "dense_bow_max", "power_pool"):
        narrow = {"dct": ["head.width=8"], "dense_bow_max": ["head.width=8", "head.words=8"]}.get(head, [])
        for network in (["tiny_net"], ["pyramidnet", "model.depth=8", "model.unit=gated"]):
            built = convsmith.create_model(*network, MINE, f"conv={conv}", f"head={head}", *narrow)
            assert built(torch.randn(2, 3, 32, 32)).shape == (2, 10)
            assert any(name.endswith("coefficients") for name in built.state_dict()) == (conv == "steerable")


@pytest.mark.slow
def test_a_unit_gets_a_budget_shakedrop_a_sweep_over_its_keys_and_lesions():
    unit = MINE, *SHORT, "model=pyramidnet", "model.depth=8", "model.unit=gated", "model.parameters=3e4"
    succeed("-m", *unit, "recipe.shakedrop=0.5", "model.kernel=1,5", "run_dir=sweep")
    rows = rows_of("sweep/summary.csv")
    assert [row["job"] for row in rows] == ["model.kernel=1 seed=0", "model.kernel=5 seed=0"]
    assert [int(row["parameters"]) for row in rows] == pytest.approx([3e4, 3e4], rel=0.03)
    succeed("task=lesion", MINE, "checkpoint=sweep/1", "run_dir=out")
    assert len({row["loss"] for row in rows_of("out/lesion.csv")}) == 4


@pytest.mark.parametrize("side", [12, 70])
@pytest.mark.slow
def test_a_registered_data_set_trains_on_two_ranks(side):
    data = write_arrays(side)
    config = config_of(MINE, *data)
    assert (config.data.image_size, config.data.num_classes, config.recipe.name) in [
        (12, 2, "cifar"),
        (224, 2, "folder"),
    ]
    method = "model=tiny_net", "data.image_size=12", "data.workers=0", "recipe.epochs=8", "recipe.batch_size=8"
    result = convsmith.train(MINE, *data, *method, "trainer.accelerator=cpu", "trainer.devices=2", "run_dir=run")
    assert (result.samples, result.top1_error, checkpoint_of("run")["classes"]) == (8, 0, ["dark", "bright"])
    write_arrays(side + 1)
    assert "data=arrays are not the ones" in refuse(MINE, "resume=run", "recipe.epochs=9", "trainer.devices=1")


def test_a_stored_file_never_causes_an_import(plugin_run):
    Path("trap.py").write_text(TRAP)
    shutil.copytree(plugin_run, "sweep/a-seed0")
    traps = {"plugins": ["trap.py", "trap"], "callbacks": {"a": {"_target_": "trap.Trap"}}}
    file, checkpoint = Path("sweep/a-seed0/config.yaml"), checkpoint_of(plugin_run)
    config = yaml.safe_load(file.read_text()) | traps
    config["model"]["name"] = "${oc.decode:${oc.env:HOME}}"
    file.write_text(yaml.safe_dump(config))
    torch.save(checkpoint | {"config": config, "hyper_parameters": config}, "w.ckpt")
    overrides = "[plugins=trap.py, model=tiny_net, 'hydra.searchpath=[pkg://trap]']"
    Path("sweep/experiment.yaml").write_text(
        f"title: t\nseeds: [0]\nplugins: [trap.py]\nrows: [{{name: a, overrides: {overrides}}}]"
    )
    sys.path.append(str(Path.cwd()))
    try:
        for command in (["resume=sweep/a-seed0"], ["task=evaluate", "checkpoint=w.ckpt"], ["checkpoint=w.ckpt"]):
            assert "trap.py" in refuse(*command)
        assert "trap.Trap" in refuse("resume=sweep/a-seed0", MINE)
        succeed("task=report", "input=sweep")
        assert convsmith.load_model("w.ckpt", MINE).spec.model.name == config["model"]["name"]
    finally:
        sys.path.remove(str(Path.cwd()))
    assert not Path("imported").exists() and "trap" not in sys.modules


def test_an_installed_package_registers_through_its_entry_point(monkeypatch):
    write_plugin("@convsmith.register('head')\ndef installed(channels, num_classes): ...", "installed_parts.py")
    Path("parts-1.dist-info").mkdir()
    Path("parts-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: parts\nVersion: 1\n")
    Path("parts-1.dist-info/entry_points.txt").write_text("[convsmith.plugins]\nmine = installed_parts\n")
    monkeypatch.syspath_prepend(Path.cwd()), monkeypatch.setattr(REGISTRY, "parts", dict(REGISTRY.parts))
    plugins._load_entry_points.cache_clear()
    assert config_of("head=installed").head.kind == "plugin.installed"


@pytest.mark.slow
def test_the_walkthrough_runs_as_it_is_written():
    page = (REPOSITORY / "docs/extending.md").read_text()
    for file, language in (("squeeze_excite.py", "python"), ("squeeze_excite.yaml", "yaml")):
        text = Path(shutil.copy(REPOSITORY / "examples" / file, ".")).read_text()
        assert re.search(rf"(?s)```{language}\n(.*?)```", page)[1] in text
    for command in re.findall(r"(?m)^convsmith (.*)", page):
        quick = ["recipe.epochs=1", "trainer.limit_train_batches=1"] if "task=report" not in command else []
        quick += ["task.tune=[]", "task.max_seeds=3"] if "task=compare" in command else []
        succeed(*shlex.split(command, comments=True), *quick)
    assert "model.unit=se" in Path("runs/compare/verdict.json").read_text()
    baseline, mine = rows_of("runs/squeeze_excite/report/report.csv")
    assert (baseline["n"], mine["n"]) == ("3", "3")
    assert int(mine["parameters"]) == pytest.approx(int(baseline["parameters"]), rel=0.03)
    assert "limit_train_batches=1" in mine["remarks"]
