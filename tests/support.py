"""What several tests share: running the command, and making small data sets."""

import csv
import io
import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import cache, partial
from http.server import ThreadingHTTPServer
from pathlib import Path

import numpy as np
import torch
from lightning.pytorch import Callback
from PIL import Image

from convsmith.cli import main
from convsmith.config.compose import compose
from convsmith.config.request import Request
from convsmith.methods.schedules import learning_rate
from tests.forking import ForkedPopen

REPOSITORY = Path(__file__).resolve().parents[1]
FIXED_STEM = {"backbone.stem.bn.weight", "backbone.stem.bn.bias"}  # the parameters of pyramidnet_fast that never learn
SMALL = ("model=pyramidnet", "model.depth=8", "model.alpha=12", "trainer.accelerator=cpu")
TINY = (*SMALL, "data=digits", "recipe.epochs=2")  # 23 steps an epoch
FOLDER = (*SMALL, "data=folder", "data.image_size=16", "data.workers=0", "recipe.epochs=6", "recipe.batch_size=8")
EVERYTHING_RANDOM = (
    *("recipe.crop=pad", "recipe.padding=1", "recipe.flip=true", "recipe.cutout=2", "recipe.mixup=0.2"),
    *("recipe.cutmix=1", "recipe.mix_probability=0.5", "recipe.shakedrop=0.5", "recipe.ema=0.9", "recipe.sam=0.05"),
    *("recipe.label_smoothing=0.1", "recipe.clip_grad_norm=5", "head.dropout=0.1", "conv=steerable"),
)
COLORS = {"blue": (30, 30, 220), "green": (30, 220, 30), "red": (220, 30, 30)}


def config_of(*overrides):
    return compose(Request.parse(overrides)).config


def rate(recipe, step, steps_per_epoch):
    """The learning rate under one of our schedules."""
    keys = f"recipe.milestones={recipe.milestones}", f"recipe.decay={recipe.decay}"
    return learning_rate(recipe, _schedule(f"recipe.schedule={recipe.schedule}", *keys), step, steps_per_epoch)


@cache
def _schedule(*overrides):
    return config_of(*overrides).schedule.bind()


def call(*arguments):
    """Run the command in this process. Returns its exit code, output and errors."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as errors:
        code = main(list(map(str, arguments)))
    return code, out.getvalue(), errors.getvalue()


def succeed(*arguments):
    code, out, errors = call(*arguments)
    assert code == 0, errors
    return out


def refuse(*arguments):
    """The one short message with which the command fails."""
    code, out, errors = call(*arguments)
    assert code == 1, out
    message = errors.strip().splitlines()[-1]
    assert message.startswith("Error: ") and len(message) < 700, errors
    return message


def launch(*arguments, launcher=(), fresh=False, **variables):
    """Start the command in a process group of its own. With `fresh` or a launcher it gets a new interpreter too."""
    paths = [REPOSITORY, *([REPOSITORY / "tests/e2e/faults"] if "FAULT" in variables else [])]
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(map(str, paths)), **variables}
    command = [sys.executable, *launcher, "-m", "src.run", *map(str, arguments)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    start = partial(subprocess.Popen, text=True) if fresh or launcher else ForkedPopen
    return start(command, env=environment, start_new_session=True, **pipes)


def finish(process, code=0):
    """Wait for the process and for all that hold its output. Returns the output and the errors."""
    try:
        out, errors = process.communicate(timeout=600)
    except BaseException:
        os.killpg(process.pid, 9)
        raise
    assert process.returncode == code, out + errors
    return out, errors


def write_plugin(body, name="mine.py"):
    Path(name).write_text(f"import convsmith, torch\nfrom torch import nn\n{body}\n")
    return f"plugins={name}"


def result_of(folder):
    return json.loads(Path(folder, "result.json").read_text())


def rows_of(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def checkpoint_of(folder, name="last"):
    return torch.load(Path(folder, "checkpoints", f"{name}.ckpt"), weights_only=True)


def assert_same_run(one, other):
    """Bit for bit in the weights, and the same errors in every epoch."""
    for name in ("last", "best"):
        tensors = (checkpoint_of(folder, name)["state_dict"] for folder in (one, other))
        torch.testing.assert_close(*tensors, rtol=0, atol=0)
    columns = ("epoch", "step", "lr", "train_top1_error", "train_samples", "test_top1_error", "test_loss")
    tables = [[[row[c] for c in columns] for row in rows_of(Path(folder, "metrics.csv"))] for folder in (one, other)]
    assert tables[0] == tables[1]
    assert result_of(one)["status"] == result_of(other)["status"] == "finished"


def picture(color, seed=0, size=(40, 30)):
    noise = np.random.default_rng(seed).integers(-25, 25, (size[1], size[0], 3))
    return Image.fromarray((np.array(color) + noise).clip(0, 255).astype(np.uint8))


def make_tree(root, parts=(("train", 11), ("val", 3)), classes=COLORS):
    for part, count in parts:
        for name, color in classes.items():
            Path(root, part, name).mkdir(parents=True)
            for number in range(count):
                picture(color, number + count).save(Path(root, part, name, f"{number}.jpg"))
    return Path(root)


def roughen(network):
    """Give BatchNorm values that differ from layer to layer, so that a mixed-up one shows."""
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
                layer.weight.uniform_(0.4, 0.9), layer.running_var.uniform_(0.8, 1.6)
                layer.bias.normal_(std=0.1), layer.running_mean.normal_(std=0.1)
    return network


@contextmanager
def serving(handler):
    """A loopback server's address."""
    handler = type("Quiet", (handler,), {"log_message": lambda *_: None})
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class At(Callback):
    """Calls `action` with the Trainer after a step."""

    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == self.step:
            self.action(trainer)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
