"""The network interface over which the ranks of several nodes talk."""

import os
import socket
from contextlib import suppress

import psutil
import torch.distributed as dist

from convsmith.core.errors import UserError


def choose_gloo_interface(store: dist.Store, is_last: bool) -> None:
    """Gloo offers the address of this node's name, which Debian and Ubuntu make a loopback one."""
    if is_last:  # the master's own name may mean loopback to the master, but not to another node
        store.set("master", _route_to(os.environ["MASTER_ADDR"])[1])
    if "GLOO_SOCKET_IFNAME" in os.environ or _name_is_reachable():
        return
    mine, _ = _route_to(store.get("master").decode())
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == mine for address in addresses):
            os.environ["GLOO_SOCKET_IFNAME"] = interface
            return
    raise UserError(f"No network interface has this node's address {mine}. Name one in GLOO_SOCKET_IFNAME.")


def _name_is_reachable() -> bool:
    with suppress(OSError):
        return not socket.gethostbyname(socket.gethostname()).startswith("127.")
    return False


def _route_to(host: str) -> tuple[str, str]:
    """This node's address and the host's. Connecting a datagram socket sends nothing."""
    family, kind, _, _, address = socket.getaddrinfo(host, os.environ["MASTER_PORT"], type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(address)
        return probe.getsockname()[0], probe.getpeername()[0]
