"""That this makes a busy machine quicker is a matter for docs/speed.md."""

import threading

import torch

from convsmith.core import crowding


def test_spare_threads_are_held_while_the_machine_is_busy(monkeypatch):
    held, seen = [], []

    def shares(*_):
        for share in [0.0, 0.5, 0.1, *[0.0] * 8, 0.5]:
            yield share
            seen.append(any(not event.is_set() for event in held))

    monkeypatch.setattr(crowding, "bound_cores", lambda: {0, 1})
    monkeypatch.setattr(crowding, "_waiting_shares", shares)
    monkeypatch.setattr(threading.Thread, "start", lambda thread: held.append(thread._args[0]))
    crowding._watch(None, 2, threading.Event())
    assert seen == [False, *[True] * 9, False, True] and all(event.is_set() for event in held)


def test_they_change_no_bit():
    torch.set_num_threads(2)
    try:
        values, released = torch.randn(2**20), threading.Event()
        before = values.sum()
        (spare := threading.Thread(target=crowding._hold_spare_threads, args=[released])).start()
        assert all(values.sum() == before for _ in range(20))
        released.set()
        spare.join()
    finally:
        torch.set_num_threads(1)
