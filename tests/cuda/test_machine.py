"""A GPU that cannot be used, and task=check."""

import json
import shutil
import subprocess
import warnings
from pathlib import Path

import pytest
import torch

from convsmith.core import devices
from convsmith.tasks import check
from tests.support import TINY, call, config_of, finish, launch, refuse, succeed

AUTO = (*TINY, "trainer.accelerator=auto", "trainer.fast_dev_run=true")


@pytest.fixture(autouse=True)
def asking_again():
    devices._cuda_warning.cache_clear()
    yield
    devices._cuda_warning.cache_clear()


@pytest.mark.skipif(not (torch.version.cuda and shutil.which("cc")), reason="needs CUDA's build and a compiler")
@pytest.mark.slow
def test_a_driver_that_is_too_old_stops_the_run_with_pytorchs_reason():
    source = "int cuInit(int f) { return 0; } int cuDriverGetVersion(int *v) { *v = 10020; return 0; }"
    subprocess.run(["cc", "-shared", "-x", "c", "-o", "libcuda.so.1", "-"], input=source, text=True, check=True)
    _, errors = finish(launch(*AUTO, fresh=True, LD_LIBRARY_PATH=str(Path.cwd())), 1)
    assert "too old" in errors and "trainer.accelerator=cpu" in errors and len(errors.splitlines()) == 1
    assert not Path("runs").exists()


def test_the_cpu_can_still_be_chosen_and_check_names_the_remedy(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: warnings.warn("The driver is too old.", stacklevel=1))
    assert "too old" in refuse(*AUTO)
    config_of(*TINY).trainer.check_machine()
    code, out, _ = call("task=check")
    assert code == 1 and "too old" in out and "Update the NVIDIA driver" in out


@pytest.mark.parametrize(
    ("built", "card", "works"),
    [
        (["sm_75", "sm_80"], (8, 9), True),
        (["sm_75", "sm_80"], (6, 1), False),
        (["sm_80", "sm_90a"], (12, 0), False),
        (["sm_90", "compute_90"], (12, 0), True),
        (["gfx90a"], (9, 0), True),
    ],
)
def test_a_card_that_the_build_lacks(monkeypatch, built, card, works):
    answers = {"is_available": True, "device_count": 1, "get_arch_list": built, "get_device_capability": card}
    for name, answer in {**answers, "get_device_name": "Card"}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    assert (devices.cuda_fault() is None) == works


@pytest.mark.parametrize("key", ["trainer.accumulate=2", "recipe.sam=0.1", "trainer.activation_checkpointing=true"])
def test_cuda_graphs_with_several_passes_are_refused(key):
    assert "trainer.compile=true" in refuse(*TINY, "trainer.accelerator=gpu", "trainer.compile=reduce-overhead", key)


def test_check_covers_each_topic_and_says_what_to_do(monkeypatch):
    monkeypatch.setattr(check, "free_shared_memory", lambda: 64 * 2**20)
    assert "--shm-size" in succeed("task=check", "run_dir=out")
    topics = {finding["topic"] for finding in json.loads(Path("out/check.json").read_text())}
    assert topics == {"Versions", "Driver", "Devices", "Shared memory", "Cores", "wandb"}
    monkeypatch.setattr(check.metadata, "requires", lambda _: ["numpy>=99", "absent>=1; extra == 'x'"])
    code, out, _ = call("task=check")
    assert code == 1 and 'pip install "numpy>=99"' in out and "absent" not in out
