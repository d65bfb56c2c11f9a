"""python -m tests.cuda.on_fake_cuda CASES: runs each command of a JSON list on a fake GPU, and prints what it met."""

import json
import sys
import traceback

from lightning.pytorch import Callback

from convsmith.runs import record
from tests.cuda import fake_cuda
from tests.support import call


class WatchSteps(Callback):
    """From the end of the first step to the end of the last, and from one evaluation batch to the next."""

    def __init__(self):
        self.marks = {"train": [], "evaluation": []}
        WatchSteps.latest = self

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        assert outputs["loss"].is_cuda and batch.pixels.is_cuda
        self.marks["train"].append(len(fake_cuda.WAITS))

    def on_validation_batch_end(self, trainer, module, logits, batch, batch_idx, dataloader_idx=0):
        assert logits.is_cuda
        self.marks["evaluation"].append(len(fake_cuda.WAITS))

    def waits(self):
        assert len(self.marks["train"]) > 1 and self.marks["evaluation"]
        return sorted({wait for marks in self.marks.values() for wait in fake_cuda.WAITS[marks[0] : marks[-1]]})


def outcome(arguments):
    trains = not any(argument.startswith("task=") for argument in arguments)
    watch = [f"+callbacks.watch._target_={__name__}.WatchSteps"] if trains else []
    try:
        code, _, errors = call(*arguments, *watch)
        if code:
            return {"error": errors}
        return {"waits": WatchSteps.latest.waits() if trains else []}
    except Exception:
        return {"error": traceback.format_exc()}


if __name__ == "__main__":
    fake_cuda.install()
    record.draw_curves = lambda *_: None  # a third of a tiny run
    print(json.dumps([outcome(arguments) for arguments in json.loads(sys.argv[1])]))
