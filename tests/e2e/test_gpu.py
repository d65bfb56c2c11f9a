"""make gpu-check. The fast paths that also exist on a CPU run there under make test-slow."""

import json

import pytest
import torch

from tests.support import EVERYTHING_RANDOM, FOLDER, TINY, checkpoint_of, finish, launch, result_of, rows_of, succeed

GPU = (*TINY, "trainer.accelerator=gpu")


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_learns_as_fp32_does(precision):
    for name in ("fp32", precision):
        succeed(*GPU, "recipe.epochs=5", f"trainer.precision={name}", f"run_dir={name}")
    assert result_of(precision)["top1_error"] == pytest.approx(result_of("fp32")["top1_error"], abs=2)
    assert result_of(precision)["top1_error"] < 5


@pytest.mark.parametrize(
    ("device", "path"),
    [
        *(
            pytest.param("gpu", path, marks=pytest.mark.gpu)
            for path in ("pad_widths=true", "activation_checkpointing=true", "compile=true", "compile=reduce-overhead")
        ),
        pytest.param("cpu", "compile=true", marks=pytest.mark.slow),
    ],
)
def test_a_fast_path_takes_the_same_steps(device, path):
    steps = *TINY, f"trainer.accelerator={device}", "trainer.precision=fp32", "trainer.limit_train_batches=3"
    (
        succeed(*steps, "conv=steerable", "run_dir=plain"),
        succeed(*steps, "conv=steerable", f"trainer.{path}", "run_dir=fast"),
    )
    torch.testing.assert_close(*(checkpoint_of(run)["state_dict"] for run in ("fast", "plain")), atol=5e-3, rtol=1e-2)


@pytest.mark.parametrize("device", [pytest.param("gpu", marks=pytest.mark.gpu), "cpu"])
def test_every_regulariser_runs_in_bf16(device):
    settings = f"trainer.accelerator={device}", "trainer.precision=bf16", "trainer.limit_train_batches=2"
    succeed(*TINY, *EVERYTHING_RANDOM, *settings, "run_dir=run")
    assert result_of("run")["provenance"]["hardware"]["precision"] == "bf16" and result_of("run")["loss"] < 5


@pytest.mark.gpu
@pytest.mark.parametrize("devices", [1, 2])
def test_resume(devices):
    if torch.cuda.device_count() < devices:
        pytest.skip("needs two GPUs")
    run = *GPU, *EVERYTHING_RANDOM, f"trainer.devices={devices}"
    finish(launch(*run, "run_dir=whole", fresh=True))
    finish(launch(*run, "run_dir=run", fresh=True, FAULT=json.dumps({"step": 30, "signal": 15})), 143)
    finish(launch("resume=run", fresh=True))
    assert [row["train_samples"] for row in rows_of("run/metrics.csv")] == ["1438", "1438"]
    assert result_of("run")["loss"] == pytest.approx(result_of("whole")["loss"], rel=0.1)


@pytest.mark.gpu
def test_decoded_images_reach_the_gpu_and_the_checkpoint_leaves_it(photos):
    succeed(*FOLDER, f"data.root={photos}", "data.workers=2", "trainer.accelerator=gpu", "run_dir=run")
    succeed("task=evaluate", "checkpoint=run", "trainer.accelerator=cpu", "run_dir=cpu")
    assert result_of("cpu")["loss"] == pytest.approx(result_of("run")["loss"], rel=1e-3)
