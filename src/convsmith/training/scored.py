"""What is scored is what is saved, whatever a callback or a plugin has done to the network."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from convsmith.config.root import Config
from convsmith.core.messages import UserError, first_line
from convsmith.core.places import StartingValues
from convsmith.core.seeding import seed_generators, seeded
from convsmith.evaluation.loop import evaluating, place
from convsmith.evaluation.views import logits_over_views
from convsmith.layers.norm import frozen_running_stats
from convsmith.models.classifier import Classifier, create_network

State = dict[str, Any]


def rebuild(config: Config, state: Mapping[str, Any], device: torch.device) -> Classifier:
    """The network that loading a checkpoint with this `state` would give."""
    network = create_network(config.network, config.seed)
    network.load_state_dict(state)
    return place(network, config, device).eval()


def differing(state: Mapping[str, Any], other: Mapping[str, Any]) -> State:
    """The entries of `state` that `other` lacks, or has with other values."""

    def same(one: Any, two: Any) -> bool:
        if isinstance(one, Tensor) and isinstance(two, Tensor):
            return one.data_ptr() == two.data_ptr() or torch.equal(one, two.to(one.device))
        return not isinstance(one, Tensor) and two is not None

    return {key: value for key, value in state.items() if not same(value, other.get(key))}


class ScoredWeights:
    """Remembers the weights that were scored last, and refuses a network that they would not give back."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.step: int | None = None  # at which they were scored
        self.state: State = {}
        self.afterwards: State = {}  # what the network held when the scoring had ended
        self.starting_values = StartingValues()  # those that a new network would find in the user's variables
        self._rebuilt: Classifier | None = None

    def state_of(self, network: Classifier) -> State:
        """A copy of its tensors under the keys of a new network. Pruning and parametrizations compute some of them."""
        self._rebuilt = self._rebuilt or create_network(self.config.network, self.config.seed)
        own = network.state_dict()
        if own.keys() != self._rebuilt.state_dict().keys():
            with _without_added_hooks(network, self._rebuilt):
                self._logits(network)  # pruning applies its masks before each pass
        try:
            state = {key: own[key] if key in own else attrgetter(key)(network) for key in self._rebuilt.state_dict()}
        except AttributeError as error:
            raise self._refusal(f"it has lost a layer ({first_line(error)})") from error
        return {key: value.detach().clone() if isinstance(value, Tensor) else value for key, value in state.items()}

    def checked_state_of(self, network: Classifier, with_hooks: bool = False) -> State:
        """The same, once a new network with this state has given the same logits for images of noise.

        Hooks may collect what they see, so those that were added to the network get the noise only if asked.
        """
        state, device = self.state_of(network), next(network.parameters()).device
        assert self._rebuilt is not None
        try:
            self._rebuilt.load_state_dict(state)
        except RuntimeError as error:
            raise self._refusal(str(error).splitlines()[1].strip().partition(":")[0]) from error
        if self.config.network.supports("channels_last"):
            self._rebuilt.to(memory_format=torch.channels_last)
        with nullcontext() if with_hooks else _without_added_hooks(network, self._rebuilt):
            found = self._logits(network)
        with self.starting_values.restored():
            self._require_close(found, self._logits(self._rebuilt.to(device)), 1e-4)
        return state

    def check_hooks(self, images: Tensor, logits: Tensor) -> None:
        """`logits` are what the network that was checked last gave for real images, with its hooks."""
        assert self._rebuilt is not None
        views = self.config.data.test_views
        with seeded(0), evaluating(self._rebuilt), self.starting_values.restored():
            wanted = logits_over_views(self._rebuilt, images, views)
            again = logits_over_views(self._rebuilt, images, views)
        if torch.equal(wanted, again):  # or else it draws, even in evaluation
            self._require_close(logits, wanted, 1e-3)

    def _require_close(self, found: Tensor, wanted: Tensor, share: float) -> None:
        tolerance = share * float(wanted.nan_to_num().abs().max())
        if found.shape != wanted.shape or not torch.allclose(found, wanted, 0, tolerance, equal_nan=True):
            raise self._refusal("with the same weights, a new one gives other logits")

    def _logits(self, network: Classifier) -> Tensor:
        side, device = self.config.data.image_size, next(network.parameters()).device
        # A hook makes the fast paths step aside, so that both networks compute alike.
        plainly = network.backbone.stem.register_forward_hook(lambda *_: None)
        with plainly, seeded(0), evaluating(network), frozen_running_stats(network):
            seed_generators(0, device)
            pixels = torch.randint(256, (2, side, side, 3), dtype=torch.uint8)
            return network(self.config.normalizer()(pixels.to(device)))

    def _refusal(self, cause: str) -> UserError:
        return UserError(
            f"The network could not be rebuilt from its checkpoint: {cause}. A callback or a part has changed its "
            "layers, or keeps outside its state_dict what decides its output. Make the change a registered surgery=, "
            "and keep such values in buffers."
        )


@contextmanager
def _without_added_hooks(network: Classifier, new: Classifier) -> Iterator[None]:
    """Inside the block, `network` has only the hooks that a `new` one has, and PyTorch's own, as for pruning."""
    built = dict(new.named_modules())
    with ExitStack() as undo:
        for name, layer in network.named_modules():
            for kind in ("_forward_hooks", "_forward_pre_hooks"):
                hooks, count = getattr(layer, kind), len(getattr(built.get(name), kind, ()))
                if len(hooks) > count:
                    pairs = list(hooks.items())
                    torchs = [pair for pair in pairs[count:] if type(pair[1]).__module__.startswith("torch.")]
                    setattr(layer, kind, OrderedDict(pairs[:count] + torchs))
                    undo.callback(setattr, layer, kind, hooks)
        yield
