"""Reading what an offline wandb run logged."""

import json
import struct
from pathlib import Path
from types import SimpleNamespace

from wandb.proto.wandb_internal_pb2 import Record

BLOCK = 32768


def records(path):
    data, place, pending = path.read_bytes(), 7, b""
    while place + 7 <= len(data):
        if BLOCK - place % BLOCK < 7:
            place += BLOCK - place % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", data, place)
        pending += data[place + 7 : place + 7 + length]
        place += 7 + length
        if kind in (1, 4):  # whole, or a last part
            yield Record.FromString(pending)
            pending = b""


def values(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


def offline_runs(folder):
    runs = []
    for path in sorted(Path(folder).glob("wandb/offline-run-*/*.wandb")):
        found = list(records(path))

        def of(kind, found=found):
            return [getattr(record, kind) for record in found if record.HasField(kind)]

        runs.append(
            SimpleNamespace(
                about=of("run")[0],
                config=values(of("run")[0].config.update),
                history=[values(row.item) for row in of("history")],
                summary=values(item for summary in of("summary") for item in summary.update),
                exit_code=of("exit")[0].exit_code,
            )
        )
    return runs
