"""What a container or a cluster's network does to a run, in Linux namespaces of the test's own."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import FOLDER, REPOSITORY, TINY, assert_same_run, finish, result_of, succeed

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def needs_namespaces():
    if subprocess.run("unshare --mount --net --uts ip link", shell=True, capture_output=True).returncode:
        pytest.skip("needs root and iproute2")


def isolated(setup, *arguments, prefix=(), **variables):
    """Python, after the shell command `setup` has changed its own mounts or host name."""
    command = [*prefix, "unshare", "--mount", "--uts", "sh", "-ec", f'{setup}; exec "$@"', "sh", sys.executable]
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    environment = {**os.environ, "PYTHONPATH": str(REPOSITORY), **variables}
    return subprocess.Popen([*command, *arguments], env=environment, text=True, start_new_session=True, **pipes)


def test_a_shared_memory_smaller_than_one_batch(photos):
    run = *FOLDER, f"data.root={photos}", "data.image_size=64", "recipe.batch_size=33", "recipe.epochs=2"
    small = "mount -t tmpfs -o size=256k tmpfs /dev/shm"
    finish(isolated(small, "-m", "src.run", *run, "data.workers=2", "run_dir=small"))
    succeed(*run, "run_dir=roomy")
    assert_same_run("roomy", "small")


def test_a_cpu_quota_limits_workers_and_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    quota = "mount -t tmpfs tmpfs /sys/fs/cgroup; echo 100000 100000 > /sys/fs/cgroup/cpu.max"
    finish(isolated(quota, "-m", "src.run", *TINY, "trainer.fast_dev_run=true", "run_dir=run"))
    assert result_of("run")["provenance"]["hardware"]["threads"] == 1


def test_two_nodes_whose_names_resolve_to_loopback():
    """As on Debian, the master's own name means 127.0.1.1 to the master."""
    spaces = [f"convsmith-{os.getpid()}-{node}" for node in range(2)]
    hosts = ["127.0.1.1 first", "127.0.1.1 second\n10.77.0.1 first"]

    def ip(text):
        subprocess.run(["ip", *text.split()], check=True)

    with ExitStack() as stack:
        for space in spaces:
            ip(f"netns add {space}")
            stack.callback(ip, f"netns delete {space}")
        ip(f"link add cable netns {spaces[0]} type veth peer name cable netns {spaces[1]}")
        ranks = []
        for node, (space, name) in enumerate(zip(spaces, ["first", "second"], strict=True)):
            for text in (f"address add 10.77.0.{node + 1}/24 dev cable", "link set cable up", "link set lo up"):
                ip(f"-n {space} {text}")
            Path(name).write_text(hosts[node] + "\n")
            place = {"RANK": str(node), "LOCAL_RANK": "0", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1"}
            place |= {"MASTER_ADDR": "first", "MASTER_PORT": "29500", "GROUP_RANK": str(node)}
            setup, prefix = f"hostname {name}; mount --bind {name} /etc/hosts", ["ip", "netns", "exec", space]
            ranks.append(isolated(setup, "-m", "src.run", *TINY, "run_dir=run", prefix=prefix, **place))
            stack.callback(ranks[-1].kill)
        for rank in ranks:
            finish(rank)
    assert (result_of("run")["status"], result_of("run")["provenance"]["hardware"]["nodes"]) == ("finished", 2)
