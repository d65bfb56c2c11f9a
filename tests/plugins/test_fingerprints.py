"""A number belongs to the code that decided it."""

import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping, EMAWeightAveraging, LambdaCallback, LearningRateMonitor

import convsmith
from convsmith.core.fingerprint import differences, fingerprint
from convsmith.training.callback_code import code_of_callbacks, deciding_the_weights
from tests.support import TINY, At, refuse, result_of, rows_of, succeed, write_plugin

SHORT = "data=digits", "recipe.epochs=1", "trainer.limit_train_batches=2", "trainer.accelerator=cpu"
CELL = """
import functools, numpy as np, torch
from dataclasses import dataclass
from torch import nn
import blocks
from blocks import Base

SLOPE, ORDER, LAYERS, CALLS, COUNT = 0.1, np.arange(4), {"act": nn.ReLU}, [], 0
SHARED = nn.Dropout(0.25)

@dataclass
class Settings:
    depth: int = 2

SETTINGS = Settings()

def scaled(factor):
    return lambda x: factor * x

double, leaky = scaled(2), functools.partial(nn.LeakyReLU, inplace=False)

@functools.cache
def kernel(side=3):
    return side

class Net(Base):
    gain = 1.5

    def __init__(self, width: int = 8):
        global COUNT
        COUNT += 1
        CALLS.append(width)
        self.layers = blocks.ACTIVATION, LAYERS["act"], leaky(SLOPE), kernel(), SETTINGS.depth, SHARED

    @torch.no_grad()
    def forward(self, x):
        from late import offset
        if x.ndim in {2, 4}:
            x = torch.relu(x - offset)
        return double(x[:, ORDER]) * self.gain
"""
HELPERS = {
    "blocks.py": "from torch.nn import ReLU as ACTIVATION\nOTHER = 1\nclass Base:\n    def size(self): return 5\n",
    "late.py": "offset = 7\nunused = 11\n",
}


@pytest.fixture
def in_a_notebook(monkeypatch):
    """Under `python -m pytest` without workers, `__main__` would be a library's module."""
    monkeypatch.setitem(sys.modules, "__main__", type(sys)("__main__"))


@pytest.fixture
def code_of(monkeypatch, in_a_notebook):
    """Runs the cell without a source file, with one piece of it or of its helpers replaced."""
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(old="", new="", used=False):
        assert not old or "".join([CELL, *HELPERS.values()]).count(old) == 1
        for name, text in HELPERS.items():
            Path(name).write_text(text.replace(old, new))
            sys.modules.pop(Path(name).stem, None)
        exec(CELL.replace(old, new), cell := {"__name__": "__main__"})
        if used:
            cell["Net"]().forward(torch.ones(1, 4))
        return {"net": fingerprint(cell["Net"], ["width"])[0]}

    yield run
    for name in HELPERS:
        sys.modules.pop(Path(name).stem, None)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("x - offset", "offset - x", []),
        ("gain = 1.5", "gain = 2.5", []),
        ("size(self): return 5", "size(self): return 6", []),
        ("0.1, np", "0.2, np", ["SLOPE"]),
        ("np.arange(4)", "np.arange(4)[::-1]", ["ORDER"]),
        ("nn.ReLU}", "nn.GELU}", ["LAYERS"]),
        ("Dropout(0.25)", "Dropout(0.5)", ["SHARED"]),
        ("Settings()", "Settings(3)", ["SETTINGS"]),
        ("scaled(2)", "scaled(3)", ["double"]),
        ("inplace=False", "inplace=True", ["leaky"]),
        ("side=3", "side=5", ["kernel"]),
        ("import ReLU", "import Tanh", ["ACTIVATION"]),
        ("offset = 7", "offset = 8", ["offset"]),
    ],
)
def test_whatever_a_part_reaches_counts(code_of, old, new, named):
    assert differences(code_of(), code_of(old, new)) == {"net": named}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("    gain = 1.5", '    """A network."""\n\n    gain = 1.5  # tuned'),
        ("        from late", '        """The pass."""\n        # first\n\n        from late'),
        ("double(x[:, ORDER]) * self.gain", "(\n double(\n x[:, ORDER])\n * self.gain)"),
        ("class Net(Base):", "def second_idea(): return SLOPE\nEXTRA = 3\nclass Net(Base):"),
        ("OTHER = 1", "OTHER = 2"),
        ("unused = 11", "unused = 12"),
        ("width: int = 8", "width: int = 16"),
    ],
)
def test_comments_other_ideas_and_state_do_not(code_of, old, new):
    assert not differences(code_of(), code_of(old, new, used=True))


def digests_of(text):
    exec(f"import argparse, collections, enum, torch\nfrom torch import nn\n{text}", cell := {"__name__": "__main__"})
    return {"part": fingerprint(cell["part"])[0]}


@pytest.mark.parametrize(
    ("counts", "text"),
    [
        (True, "C = {'a': ?}\ndef part(width): C['width'] = width; return C['a']"),
        (True, "C = {'a': ?}\ndef part(): C.setdefault('width', 16); return C['a']"),
        (True, "C = {'a': ?, 'step': 0}\ndef part(): C['step'] += 1; return dict(C)"),
        (True, "B = torch.tensor(?)\ndef part(x): return B.add(x)"),
        (True, "class Bank:\n def update(self, x): return ? * x\nB = Bank()\ndef part(x): return B.update(x)"),
        (True, "def stage(net): return net.stages[?]\ndef part(net): stage(net)[0] = nn.Tanh()"),
        (True, "def stage(net): return net.stages[?]\ndef part(net): stage(net).last = nn.Tanh()"),
        (True, "class A(enum.Enum):\n R = 0\n def make(self): return ?\nX = A.R\ndef part(): return X.make()"),
        (True, "X = collections.defaultdict(lambda: ?)\ndef part(): return X[0]"),
        (True, "X = (? * torch.eye(2)).to_sparse()\ndef part(): return X"),
        (False, "args = argparse.Namespace(width=16, seed=?)\ndef part(): return args.width"),
        (False, "TABLE = {'relu': nn.ReLU, 'other': ?}\ndef part(): return TABLE['relu']()"),
        (False, "class C: width, seed = 16, ?\ndef part(): return C.width"),
        (False, "C = {'step': ?}\ndef part(): C['step'] += 1; return C['step']"),
        (False, "CACHE = {0: ?}\ndef part(key): CACHE[key] = 1; return CACHE[key]"),
        (False, "DEVICE = torch.device([0, 'cuda', 'cpu'][?])\ndef part(x): return x.to(DEVICE)"),
    ],
)
@pytest.mark.usefixtures("in_a_notebook")
def test_only_what_is_read_of_a_table_counts_and_only_what_is_written_does_not(counts, text):
    assert bool(differences(*(digests_of(text.replace("?", value)) for value in "12"))) == counts


def test_another_python_is_compared_by_the_source():
    def digests(body):
        write_plugin(f"def part(x):\n    {body}", name := f"{abs(hash(body))}.py")
        exec(compile(Path(name).read_text(), name, "exec"), namespace := {})
        return fingerprint(namespace["part"])[0]

    elsewhere = {name: f"3.99 other {digest.split()[2]}" for name, digest in digests("return x + 1").items()}
    assert not differences({"a": elsewhere}, {"a": digests("return (x + 1)  # as before")})
    assert differences({"a": elsewhere}, {"a": digests("return x - 1")})


class Shrink(Callback):
    def __init__(self, factor):
        self.by = factor
        self.calls, self.began = 0, time.time()

    def on_train_batch_end(self, trainer, module, *_):
        self.calls += 1
        for parameter in module.parameters():
            parameter.data *= self.by


class Record(Callback):
    def __init__(self):
        self.losses = []

    def on_train_batch_end(self, trainer, module, outputs, *_):
        self.losses.append(outputs["loss"].item())
        print(trainer.global_step)


def test_which_callbacks_count():
    def set_rate(trainer, *_):
        trainer.optimizers[0].param_groups[0]["lr"] = 0

    def stop(trainer):
        trainer.should_stop = True

    watching = [Record(), LearningRateMonitor(), At(3, lambda _: signal.raise_signal(signal.SIGINT))]
    assert not code_of_callbacks(watching)
    stopping = code_of_callbacks([EarlyStopping("val/loss"), At(3, stop)])
    assert len(stopping) == 2 and not deciding_the_weights(stopping)
    changing = [Shrink(0.9), EMAWeightAveraging(), At(1, set_rate), LambdaCallback(on_train_start=set_rate)]
    changing += [At(1, torch.manual_seed), At(1, lambda trainer: trainer.lightning_module.eval())]
    assert len(deciding_the_weights(code_of_callbacks(changing))) == len(changing)
    for make in (Shrink, lambda value: EMAWeightAveraging(decay=value), lambda value: EarlyStopping("a", value)):
        assert code_of_callbacks([make(0.9)]) == code_of_callbacks([make(0.9)]) != code_of_callbacks([make(0.8)])


class KeepsTheHead(Callback):
    def setup(self, trainer, module, stage):
        self.head = module.network.head

    def on_train_epoch_start(self, trainer, module):
        self.head.temperature = 2


class Freezes(Callback):
    def __init__(self, what):
        self.freeze = what

    def on_train_epoch_start(self, trainer, module):
        module.network.freeze(self.freeze)
        self.freeze = "stem"


class LogsNorms(Callback):
    def on_after_backward(self, trainer, module):
        total = 0
        for parameter in module.parameters():
            total += parameter.grad.norm().item()
        print(total, trainer.optimizers[0].param_groups[0]["lr"])
        torch.save(module.state_dict(), "latest.pt")


def test_what_a_callback_keeps_is_followed():
    assert len(code_of_callbacks([KeepsTheHead(), Freezes("backbone")])) == 2
    assert code_of_callbacks([Freezes("backbone")]) != code_of_callbacks([Freezes("stem")])
    assert not code_of_callbacks([LogsNorms()])


STEERED = """
from lightning.pytorch import Callback
STATE = {"drop": 0.0, "slope": 1.0}
class Layer(nn.Module):
    def forward(self, x): return nn.functional.dropout(x.relu(), STATE["drop"], self.training) * STATE["slope"]
@convsmith.register("model")
def small(): return nn.Sequential(nn.Conv2d(3, 4, 3), Layer())
class Steer(Callback):
    def on_train_epoch_start(self, trainer, module): STATE[%r] = 0.5
"""


def test_a_callback_that_steers_a_part_through_a_variable_counts():
    chosen = "model=small", "+callbacks.steer._target_=mine.Steer", *SHORT
    succeed(write_plugin(STEERED % "drop"), *chosen, "run_dir=run")
    assert "the callback Steer" in result_of("run")["code"]
    with pytest.raises(ValueError, match="keep such values in buffers"):  # no checkpoint would give its logits
        convsmith.train(write_plugin(STEERED % "slope"), *chosen)


def test_a_callback_makes_a_row_and_must_come_again_to_resume():
    used_twice = Shrink(0.9)
    for seed, callbacks in enumerate([[], [Record()], [used_twice], [used_twice]]):
        convsmith.train(*TINY, *SHORT, f"seed={seed}", f"run_dir=all/{seed}", callbacks=callbacks)
    succeed("task=report", "input=all")
    rows = rows_of("all/report/report.csv")
    assert [row["n"] for row in rows] == ["2", "2"] and "the callback Shrink" in rows[1]["remarks"]
    for callbacks in ([], [Shrink(0.8)]):
        with pytest.raises(ValueError, match=r"Shrink.*allow_changed_code=true"):
            convsmith.train("resume=all/2", "recipe.epochs=2", callbacks=callbacks)
    assert convsmith.train("resume=all/2", "recipe.epochs=2", callbacks=[Shrink(0.9)]).epochs == 2


def parts(activation="ReLU", weight=1, more=""):
    return write_plugin(f"""
ACTIVATION = nn.{activation}
@convsmith.register("model")
def small(): return nn.Sequential(nn.Conv2d(3, 4, 3), ACTIVATION())
@convsmith.register("loss")
def scaled(step): return {weight} * nn.functional.cross_entropy(step.logits, step.targets)
{more}""")


@pytest.mark.slow
def test_changed_code_is_refused_where_it_decides_and_a_key_allows_it():
    chosen = "model=small", "loss=scaled", *SHORT
    succeed(parts(), *chosen, "run_dir=all/0")
    succeed("task=export", parts(), "checkpoint=all/0", "task.formats=safetensors", "run_dir=export")
    with_a_metric = parts(more='# more\n@convsmith.register("metric")\ndef top(logits, labels): return logits.max()')
    succeed(with_a_metric, *chosen, "metrics=[top]", "seed=1", "run_dir=all/1")
    succeed("task=evaluate", parts(weight=2), "checkpoint=all/0", "run_dir=same")
    assert result_of("same")["loss"] == pytest.approx(result_of("all/0")["loss"])
    assert "loss=scaled from mine.py" in refuse("plugins=mine.py", "resume=all/0", "recipe.epochs=2")

    for source in ("all/0", "all/0/checkpoints/best.ckpt", "export"):
        assert "model=small (in ACTIVATION)" in refuse("task=evaluate", parts("Tanh"), f"checkpoint={source}")
    with pytest.raises(ValueError, match="ACTIVATION"):
        convsmith.ClassifierModule.load_from_checkpoint("all/0")
    succeed("task=evaluate", parts("Tanh"), "checkpoint=all/0", "allow_changed_code=true", "run_dir=other")
    assert "changed code of model=small" in result_of("other")["departures"][-1]

    succeed(parts("Tanh"), *chosen, "seed=2", "run_dir=all/2")
    succeed("task=report", "input=all")
    rows = rows_of("all/report/report.csv")
    assert [row["n"] for row in rows] == ["2", "1"] and "model=small (in ACTIVATION)" in rows[1]["remarks"]

    shutil.copytree("all/0", "mixed")
    succeed(parts("Tanh"), "resume=mixed", "recipe.epochs=2", "allow_changed_code=true")
    assert any("with changed code" in text for text in result_of("mixed")["departures"])
    assert differences(result_of("mixed")["code"], result_of("all/2")["code"])
    assert "ACTIVATION" in refuse(parts(), "task=evaluate", "checkpoint=mixed")  # the key was not stored


def test_an_edited_metric_is_not_averaged():
    for seed in (0, 1):
        plugin = write_plugin(f"@convsmith.register('metric')\ndef mine(logits, labels): return {seed}.5")
        succeed(plugin, *TINY, *SHORT, "metrics=[mine]", f"seed={seed}", f"run_dir=all/{seed}")
    succeed("task=report", "input=all")
    (row,) = rows_of("all/report/report.csv")
    assert (row["n"], row["mine_mean"]) == ("2", "") and "mine, whose code differs" in row["remarks"]
