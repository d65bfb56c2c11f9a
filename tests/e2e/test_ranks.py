import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from convsmith import load_model, train
from tests.fixtures.stored import DRIFT, V1
from tests.support import TINY, checkpoint_of, finish, free_port, launch, result_of, rows_of, succeed

# With synchronised BatchNorm, any number of ranks computes what one does.
SAME_ON_ANY = (
    *TINY,
    "recipe.epochs=1",
    "recipe.batch_size=6",
    "data.val_fraction=0.99",
    "recipe.sync_batchnorm=true",
)


def assert_like_one_process(folder, ranks):
    succeed(*SAME_ON_ANY, "run_dir=alone")
    weights = (checkpoint_of(run)["state_dict"] for run in (folder, "alone"))
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-3)
    (row,), (alone,) = rows_of(Path(folder, "metrics.csv")), rows_of("alone/metrics.csv")
    for column in ("step", "lr", "train_samples", "train_loss", "test_samples"):
        assert float(row[column]) == pytest.approx(float(alone[column]), rel=1e-4)
    assert result_of(folder)["provenance"]["hardware"]["ranks"] == ranks


@pytest.mark.slow
def test_an_uneven_split_gives_the_same_mean_loss(capfd):
    """Ten images: the last batch of 4 leaves one rank empty."""
    succeed(*SAME_ON_ANY, "trainer.devices=3", "run_dir=run")
    out, errors = capfd.readouterr()
    assert errors == "" and out.count("Network") == 1
    assert_like_one_process("run", 3)


@pytest.mark.parametrize("ranks", [pytest.param(2, marks=pytest.mark.slow), 3])
def test_evaluation_counts_each_image_once(digits_run, ranks):
    succeed("task=evaluate", f"checkpoint={digits_run}", f"trainer.devices={ranks}", "trainer.accelerator=cpu")
    (folder,) = Path("runs").iterdir()
    assert result_of(folder)["samples"] == 359  # a prime
    for key in ("top1_error", "top5_error", "loss"):
        assert result_of(folder)[key] == pytest.approx(result_of(digits_run)[key], rel=1e-6)


def test_two_ranks_of_two_passes_are_four_passes_and_report_the_checkpoints_error():
    steps = *TINY, "trainer.limit_train_batches=2", "recipe.sam=0.1", "recipe.clip_grad_norm=1"
    result = train(*steps, "trainer.devices=2", "trainer.accumulate=2", "run_dir=run")
    assert result.model_dump() == result_of("run")
    succeed(*steps, "trainer.accumulate=4", "run_dir=alone")
    learned = (dict(load_model(run).named_parameters()) for run in ("run", "alone"))
    torch.testing.assert_close(*learned, atol=1e-4, rtol=1e-3)
    succeed("task=evaluate", "checkpoint=run", "run_dir=again")
    assert result_of("again")["loss"] == pytest.approx(result_of("run")["loss"], rel=1e-6)
    assert result_of("run")["batchnorm_images"] == [16]


@pytest.mark.slow
def test_two_torchrun_nodes_train_into_one_folder():
    torchrun = "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"
    for process in [launch(*SAME_ON_ANY, launcher=(*torchrun, f"--node-rank={node}")) for node in range(2)]:
        finish(process)
    (folder,) = Path("runs").iterdir()
    assert result_of(folder)["provenance"]["hardware"]["nodes"] == 2
    assert_like_one_process(folder, 2)


@pytest.mark.slow
def test_two_tasks_with_sruns_variables():
    step = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "1", "SLURM_JOB_ID": "1"}
    step |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    arguments = *SAME_ON_ANY, "trainer.num_nodes=2", "run_dir=run"
    for process in [launch(*arguments, **step, SLURM_PROCID=str(task)) for task in range(2)]:
        finish(process)
    assert_like_one_process("run", 2)


@pytest.mark.slow
def test_a_users_own_ddp_trainer_is_the_commands():
    """Lightning starts the ranks. Its default DDP broadcasts buffers, and one rank has no validation image."""
    seeded = V1["seeded"]["two_ranks"]
    script = f"""
import json, torch, convsmith, lightning as L
module, data = convsmith.configure(*{seeded["overrides"]}, "recipe.statistics_images=0")
trainer = L.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, enable_progress_bar=False)
trainer.fit(module, datamodule=data)
found = {{"train/loss": float(trainer.callback_metrics["train/loss"]), "step": trainer.global_step}}
found |= trainer.test(module, datamodule=data, verbose=False)[0]
predicted = torch.tensor(sum(map(len, trainer.predict(module, datamodule=data))))
found["predicted"] = int(trainer.strategy.reduce(predicted, reduce_op="sum"))
module, data = convsmith.configure(*{seeded["overrides"]}, "data.val_fraction=0.05")
found |= trainer.validate(module, datamodule=data, verbose=False)[0]
if trainer.is_global_zero:
    json.dump(found, open("found.json", "w"))
"""
    Path("script.py").write_text(script)
    subprocess.run([sys.executable, "script.py"], check=True, timeout=300)
    found = json.loads(Path("found.json").read_text())
    assert [found["train/loss"], found["test/loss"]] == pytest.approx(seeded["losses"][-1], rel=DRIFT)
    assert (found["step"], found["test/samples"], found["predicted"], found["val/samples"]) == (30, 359, 359, 70)


COUNTING = """
import torch.distributed as dist
from lightning.pytorch import Callback
class Count(Callback):
    def on_train_start(self, trainer, module):
        self.blocking, self.by_step = 0, []
        for name in ("all_reduce", "all_gather", "all_gather_object", "broadcast", "broadcast_object_list", "barrier"):
            def counted(*arguments, exchange=getattr(dist, name), **keywords):
                self.blocking += not keywords.get("async_op")
                return exchange(*arguments, **keywords)
            setattr(dist, name, counted)
    def on_train_batch_end(self, trainer, module, *_):
        self.by_step.append(self.blocking)
        open(f"counts{trainer.global_rank}", "w").write(str(self.by_step))
"""


def test_an_ordinary_step_waits_for_nothing_but_its_gradients():
    Path("counting.py").write_text(COUNTING)
    steps = "recipe.epochs=1", "trainer.limit_train_batches=6", "trainer.devices=2"
    finish(launch(*TINY, *steps, "+callbacks.count._target_=counting.Count"))
    for rank in (0, 1):
        counts = json.loads(Path(f"counts{rank}").read_text())
        assert len(counts) == 6 and counts[-1] == counts[0] > 0
