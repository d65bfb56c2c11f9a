import gc
import os

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", CONVSMITH_KEEP_MEMORY="0")
os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true", OMP_NUM_THREADS="1"
)  # one thread, as in the processes we compare with

os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"  # so that trainer.precision=auto is fp32 on every CPU
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every process that a test starts would compile convsmith again

import pytest
import torch
from filelock import FileLock
from hypothesis import HealthCheck, settings
from matplotlib.figure import Figure
from PIL import Image

from tests.forking import ForkedPopen, fork_server
from tests.support import FOLDER, TINY, make_tree, succeed

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


def draw_a_blank(path, *_):
    Image.new("RGB", (1, 1)).save(path)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, request):
    """Each test has its own working folder and the same random state."""
    monkeypatch.chdir(tmp_path)
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / ".wandb"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    # Drawing is most of a tiny run. Shared runs and other processes still draw.
    for name in (
        "runs.record.draw_curves",
        "evaluation.error_files.draw_confusion",
        "evaluation.error_files.draw_images",
    ):
        if not request.node.get_closest_marker("draws"):
            monkeypatch.setattr(f"convsmith.{name}", draw_a_blank)
    # Reports' figures are still built, but not laid out and rendered.
    if not (request.node.get_closest_marker("draws") or request.node.get_closest_marker("slow")):
        monkeypatch.setattr(Figure, "savefig", lambda _, file, **__: Image.new("RGB", (1, 1)).save(file, "PNG"))
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def quick_processes():
    gc.freeze()  # or the collector would walk through all of torch again and again
    with pytest.MonkeyPatch.context() as patch, fork_server():
        patch.setattr("convsmith.core.processes.Popen", ForkedPopen)
        yield


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Makes a folder once for all tests and workers. Tests must not change it."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def folder(name, make):
        with FileLock(base / f"{name}.lock"):
            if not (base / f"{name}.made").exists():
                make(base / name)
                (base / f"{name}.made").touch()
        return base / name

    return folder


@pytest.fixture(scope="session")
def digits_run(once):
    return once("digits_run", lambda folder: succeed(*TINY, f"run_dir={folder}"))


@pytest.fixture(scope="session")
def photos(once):
    return once("photos", make_tree)


@pytest.fixture(scope="session")
def photos_run(once, photos):
    return once("photos_run", lambda folder: succeed(*FOLDER, f"data.root={photos}", f"run_dir={folder}"))


@pytest.fixture(scope="session")
def small_sweep(once):
    """Two rows of two seeds, with validation images, and scored on a part of the test images."""
    short = "recipe.epochs=1", "trainer.limit_train_batches=8", "trainer.limit_val_batches=1", "data.val_fraction=0.1"
    command = "-m", *TINY[:-1], *short, "activation=relu,gelu", "seed=0,1"
    return once("small_sweep", lambda folder: succeed(*command, f"run_dir={folder}"))
