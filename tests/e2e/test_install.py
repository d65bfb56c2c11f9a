"""Installed outside the checkout. The new environment borrows this one's dependencies."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support import REPOSITORY, TINY, result_of


def run(*command, **settings):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_the_installed_command_trains(source):
    copy = Path("copy").absolute()
    for name in ("src", "conf", "experiments"):
        shutil.copytree(REPOSITORY / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, copy)
    pip, offline, commit = (sys.executable, "-m", "pip"), ("--no-deps", "--no-build-isolation", "--no-index"), None
    if source == "wheel":
        run(*pip, "wheel", *offline, copy)
        (requirement,) = Path().glob("*.whl")
    else:
        for arguments in (["init"], ["add", "."], ["commit", "-m", "Copy"], ["rev-parse", "HEAD"]):
            commit = run("git", "-c", "user.name=t", "-c", "user.email=t@example.org", *arguments, cwd=copy).strip()
        requirement = f"git+{copy.as_uri()}"
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    (packages,) = Path("env").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    run("env/bin/python", *pip[1:], "install", "--ignore-installed", *offline, requirement)
    shutil.rmtree(copy)

    assert len(list(packages.glob("convsmith/reports/templates/report.*"))) == 3
    assert "cifar10_small" in run("env/bin/convsmith", "--help") and not (packages / "src").exists()
    run("env/bin/convsmith", *TINY, "run_dir=run", env={k: v for k, v in os.environ.items() if k != "PYTHONPATH"})
    assert (result_of("run")["status"], result_of("run")["provenance"]["commit"]) == ("finished", commit)
