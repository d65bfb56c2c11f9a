"""`recipe.statistics_images`: BatchNorm's running statistics lag behind the weights, so a run ends with new ones."""

from convsmith.config.root import Config
from convsmith.data.image_set import Splits
from convsmith.evaluation.loop import batches_for_statistics, evaluating
from convsmith.layers.norm import batch_norms, estimate_running_stats
from convsmith.models.classifier import Classifier
from convsmith.training.scored import ScoredWeights, State, rebuild


class FinalStatistics:
    def __init__(self) -> None:
        self.step: int | None = None  # at which they were estimated
        self.layers: set[str] | None = None  # the BatchNorm layers that learn theirs
        self.replaced: State = {}  # the statistics that these had, with which training would go on

    def note_learning_layers(self, network: Classifier) -> None:
        """A BatchNorm that the recipe, a part or a callback holds in evaluation mode keeps its statistics."""
        norms = batch_norms(network).items()
        self.layers = {name for name, layer in norms if layer.training and layer.momentum != 0}

    def estimate(
        self, network: Classifier, config: Config, splits: Splits | None, step: int, scored: ScoredWeights | None
    ) -> bool:
        """Gives `network` statistics that fit its weights. Returns whether the recipe has any of them estimated.

        The passes run on a copy, which has no hooks and no synchronized layers.
        """
        self.step, self.replaced = step, {}
        count = min(config.recipe.statistics_images, step * config.recipe.batch_size)
        if not (count and splits and self.layers):
            return False
        transform = config.data.eval_transform(config.data.image_size)
        batch_size, device = min(config.recipe.batch_size, 128), next(network.parameters()).device
        batches = batches_for_statistics(splits.training_images, config, count, batch_size, transform, device)
        copy = rebuild(config, scored.checked_state_of(network) if scored else network.state_dict(), device)
        chosen = {name: layer for name, layer in batch_norms(copy).items() if name in self.layers}
        with evaluating(copy):
            estimate_running_stats(copy, chosen, batches)
        for key in (f"{name}.{statistic}" for name in chosen for statistic in ("running_mean", "running_var")):
            self.replaced[key] = network.get_buffer(key).clone()
            network.get_buffer(key).copy_(copy.get_buffer(key))
        return True
