import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from convsmith.config.request import Request
from tests.support import TINY, config_of, refuse, succeed


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("model.alhpa=3", "model.alpha"),
        ("+model.alhpa=3", "model.alhpa"),
        ("model.alpha=abc", "model.alpha"),
        ("model.depth=30", "29 or 38"),
        ("model.depth=164 data=imagenet", "50, 101, 152, 200"),
        ("model=pyramidnt", "pyramidnet"),
        ("modle=pyramidnet", "model"),
        ("epochs=3", "recipe.epochs"),
        ("recipe.epochs=0", "recipe.epochs"),
        ("recipe.lr=-1", "recipe.lr"),
        ("recipe.lr=nan", "recipe.lr"),
        ("seed=-1", "seed"),
        ("seed=0,1", "-m"),
        ("digits", "key=value"),
        ("model.alpha=(3", "model.alpha"),
        ("conv.order=2", "conv=standard"),
        ("model=alexnet recipe.shakedrop=0.5", "residual units"),
        ("model=alexnet data=folder data.image_size=66", "67"),
        ("model=alexnet data=imagenet data.test_size=320", "227"),
        ("trainer.accelerator=gpu trainer.devices=64", "trainer.devices"),
        ("trainer.accelerator=cpu trainer.devices=4 recipe.batch_size=6", "recipe.batch_size"),
        ("trainer.num_nodes=2", "torchrun"),
        ("data=folder", "data.root"),
        ("data=imagenet data.root=nowhere", "nowhere"),
        ("resume=nowhere", "nowhere"),
        ("task=evaluate", "checkpoint="),
        ("task=evaluate checkpoint=nowhere.pth", "nowhere.pth"),
        ("experiment=cifar10_small", "task=sweep"),
        ("task=pack task.quality=101", "task.quality"),
        ("hydra.run.dir=x run_dir=y", "run_dir"),
        ("hydra.sweep.dir=x", "run_dir"),
        ("trainer.max_epochs=3", "recipe.epochs"),
        ("+trainer.max_epochs=3", "recipe.epochs"),
        ("ckpt_path=x.ckpt", "resume="),
        ("trainer.limit_val_batches=0", "trainer.limit_val_batches"),
        ("callbacks=early", "early_stopping"),
        ("callbacks.early_stopping.patience=2", "callbacks="),
        ("callbacks=early_stopping data.val_fraction=0", "validation images"),
        ("callbacks=early_stopping callbacks.early_stopping.monitor=test/loss", "test images"),
        ("callbacks=early_stopping callbacks.early_stopping.monitor=val_loss", "val/loss"),
        ("+callbacks.mine._target_=nowhere.Mine", "nowhere.Mine"),
        ("+callbacks.mine._target_=collections.Counter", "not a lightning.pytorch.Callback"),
        ("+callbacks.mine.patience=3", "_target_"),
        ("data.mean=[0.5,0.5,0.5] data.std=[0.2,0.2,0.2]", "255"),
        ("data.std=[0.2,0.2,0.2]", "255"),
        ("conv=steerable model.depth=11 +conv.layer_orders={stage.0.0.branch.conv2:1}", "stages.0.0.branch.conv2?"),
        ("-m hydra/sweeper=optuna data.val_fraction=0 recipe.lr=interval(0,1)", "validation error"),
        (f"model.depth={'[' * 5000}", "nested"),
        ("--cfg job -p modle", "modle"),
        ("model.parameters=10", "too few"),
        ("data.split_version=1", "not a setting"),
        ("+data.decoding_version=1", "not a setting"),
        ("+recipe.ema_warmup=false", "not a setting"),
        ("-m model.depth=29,30", "model.depth=30"),
        ("-m seed=range(0,100000)", "10,000"),
        ("-m recipe.lr=interval(0,1)", "optuna"),
    ],
    ids=lambda text: text[:80],
)
def test_bad_input_gets_one_message_and_leaves_nothing(arguments, named):
    assert named in refuse("data=digits", *arguments.split())
    assert not Path("runs").exists()


def test_the_command_line_wins_over_a_models_defaults():
    assert (config_of("model=resnet50_d").conv.name, config_of("model=resnet50_d").head.name) == (
        "steerable",
        "bow_resnet",
    )
    chosen = config_of("head=dct", "conv=standard", "model=resnet50_d", "recipe=fast", "recipe.lr=1")
    assert (chosen.conv.name, chosen.head.name, chosen.recipe.name, chosen.recipe.lr) == ("standard", "dct", "fast", 1)


@pytest.mark.parametrize("recipe", Request().choices("recipe"))
def test_each_recipe_is_named_after_its_file(recipe, photos_run):
    weights = [f"checkpoint={photos_run}"] if recipe == "finetune" else []
    assert config_of(f"recipe={recipe}", *weights).recipe.name == recipe


@pytest.mark.parametrize("name", ["my run (1)", "a,b", "2024", "données", "it's", "x=y", "[a]", "back\\slash"])
def test_a_path_is_taken_as_typed(name):
    assert config_of(f"run_dir={name}").run_dir == str(Path(name).absolute())


def test_a_variant_costs_one_yaml_file():
    Path("mine/model").mkdir(parents=True)
    Path("mine/model/wide.yaml").write_text("defaults: [pyramidnet, _self_]\nname: wide\nalpha: 270\n")
    assert "28,485,477" in succeed("task=summary", "model=wide", "--config-dir", "mine")


def test_cfg_prints_the_resolved_config():
    assert yaml.safe_load(succeed(*TINY, "--cfg", "job"))["recipe"]["name"] == "digits"


def test_hydras_flags_show_what_would_run():
    assert yaml.safe_load(succeed("model=pyramidnet", "--cfg", "job", "--resolve", "-p", "model"))["depth"] == 110
    assert succeed("data=cifar100", "--cfg", "job", "-p", "recipe.lr") == "0.5\n"
    assert set(yaml.safe_load(succeed("--cfg", "hydra"))) == {"hydra"}
    assert {"hydra", "model"} <= set(yaml.safe_load(succeed("--cfg", "all", "--resolve")))
    assert "recipe: pyramidnet_cifar100" in succeed("data=cifar100", "--info", "defaults-tree")
    assert "Config search path" in succeed("--info")


def test_hydras_run_dir_is_ours():
    assert config_of("hydra.run.dir=out/${model.name}").run_dir == str(Path("out/pyramidnet_bottleneck").absolute())
    assert config_of("hydra.run.dir=a (1)").run_dir == str(Path("a (1)").absolute())


@pytest.mark.parametrize(
    ("arguments", "code"),
    [("--cfg job loss=bce norm=group", 0), ("model.alhpa=3", 1), ("model.alpha=abc", 1), ("data=table norm.size=2", 1)],
)
def test_our_keys_are_listed_and_checked_without_importing_torch(arguments, code):
    script = "import sys, convsmith.cli as c; print(c.main(sys.argv[1:]), 'torch' in sys.modules)"
    out = subprocess.run([sys.executable, "-c", script, *arguments.split()], capture_output=True, text=True).stdout
    assert out.splitlines()[-1] == f"{code} False"


def test_help_lists_everything_without_importing_torch():
    script = "import sys, convsmith.cli as c; c.main(['--help']); assert 'torch' not in sys.modules"
    text = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert all(name in text for group in ("model", "head", "data", "task") for name in Request().choices(group))


@pytest.mark.parametrize(
    ("data", "more", "recipe"),
    [
        ("cifar100", "", "pyramidnet_cifar100"),
        ("imagenet", "", "pyramidnet_imagenet"),
        ("cifar10", "recipe: fast", "fast"),
    ],
)
def test_a_renamed_data_config_keeps_its_recipe(data, more, recipe):
    Path("mine/data").mkdir(parents=True)
    Path("mine/data/copy.yaml").write_text(f"defaults: [{data}, _self_]\nname: copy\n{more}")
    assert succeed("--config-dir=mine", "data=copy", "--cfg", "job", "-p", "recipe.name") == f"{recipe}\n"


def test_an_existing_path_is_never_interpolated():
    Path("a${seed}").mkdir()
    assert config_of("run_dir=a${seed}/new").run_dir == str(Path("a${seed}/new").absolute())
    assert config_of("run_dir=b${seed}").run_dir == str(Path("b0").absolute())


BOMBS = {
    "nested": "a: " + "[" * 5000 + "]" * 5000,
    "aliases": "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(25)),
    "circular": "a: &a [*a]",
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_yaml_that_would_explode_is_refused(bomb):
    Path("mine/model").mkdir(parents=True), Path("run").mkdir()
    for file in ("mine/model/bomb.yaml", "bomb.yaml", "run/config.yaml"):
        Path(file).write_text(BOMBS[bomb])
    for command in (["--config-dir=mine", "model=bomb"], ["task=sweep", "experiment=bomb.yaml"], ["resume=run"]):
        assert "more than" in refuse(*command)


def test_a_mistyped_key_gets_its_advice_whatever_was_added_or_removed():
    assert "Did you mean recipe.epochs?" in refuse("+recipe.epocs=1", "recipe.epocz=2")
    assert "Did you mean recipe.epochs?" in refuse("~augment", "epochs=1")
