"""Each dependency at the least version that pyproject.toml allows, in a new environment. It downloads about 3 GB."""

import os
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from tests.support import REPOSITORY

# Between them, these use every dependency.
TESTS = (
    *("tests/tasks/test_train.py", "tests/training/test_optimizers.py", "tests/data/test_cifar.py"),
    *(
        "tests/data/test_pixels.py",
        "tests/e2e/test_wandb.py",
        "tests/e2e/test_sweeps.py",
        "tests/e2e/test_benchmark.py",
    ),
    *("tests/weights/test_out.py", "tests/cuda/test_machine.py", "tests/training/test_train_function.py"),
    *("tests/evaluation/test_metrics.py", "tests/reports/test_web_page.py"),
)


def least_versions():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    extras = [text for name, texts in project["optional-dependencies"].items() if name != "dev" for text in texts]
    for requirement in map(Requirement, [*project["dependencies"], *extras]):
        (least,) = (bound.version for bound in requirement.specifier if bound.operator == ">=")
        yield f"{requirement.name}=={least}"


def test_every_dependency_states_a_minimum():
    assert "torch==2.9" in list(least_versions())


@pytest.mark.slow
def test_the_stated_minimums_work():
    """CONVSMITH_OLDEST_PYTHON names another interpreter."""
    subprocess.run(
        [os.environ.get("CONVSMITH_OLDEST_PYTHON", sys.executable), "-m", "venv", "--without-pip", "env"], check=True
    )
    python = os.path.abspath("env/bin/python")
    tools = "hypothesis", "pytest", "tifffile"
    install = (
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--quiet",
        "--no-compile",
    )
    subprocess.run([*install, *least_versions(), *tools, "--editable", REPOSITORY], check=True)
    done = subprocess.run([python, "-m", "pytest", "-q", "-x", *TESTS], cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]
