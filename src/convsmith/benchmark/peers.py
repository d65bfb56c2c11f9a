"""The peers: pytorchcv's and torchvision's networks, in a loop like that of the papers' code."""

from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import models, transforms

from convsmith.benchmark.plan import Stopwatch
from convsmith.config.root import Config
from convsmith.core.devices import DTYPES
from convsmith.core.messages import UserError, needs_extra
from convsmith.data.image_set import ImageSet
from convsmith.data.index import FileSource
from convsmith.models.configs import LARGEST_SMALL_IMAGE, PyramidNetConfig
from convsmith.models.pyramidnet import plan_widths
from convsmith.models.spec import NetworkSpec

_IN_TORCHVISION = {("resnet50_a", "linear"): "resnet50", ("vgg16", "fc"): "vgg16_bn", ("vgg19", "fc"): "vgg19_bn"}


def peer_network(spec: NetworkSpec) -> nn.Module:
    model, small = spec.model, spec.small
    changed = spec.edits or model.registered_unit or getattr(model, "width_multiplier", 1) != 1
    as_published = spec.conv.kind == "standard" and not changed
    if as_published and not small and (name := _IN_TORCHVISION.get((model.name, spec.head.name))):
        network: nn.Module = models.get_model(name, num_classes=spec.num_classes)
        return network
    choices = [getattr(model, key, None) for key in ("kind", "shortcut", "first_relu", "final_bn")]
    is_the_papers = choices == ["pyramidnet", "identity_zeros", False, True] and spec.head.name == "linear"
    if not (as_published and isinstance(model, PyramidNetConfig) and is_the_papers and spec.image_size in (32, 224)):
        raise UserError(
            f"No peer has {spec.describe()} at {spec.image_size} pixels. They have PyramidNets at 32 and 224, and "
            "resnet50_a, vgg16 and vgg19 on large images. To time this one, set task.contenders=[ours]."
        )
    with needs_extra("bench"):
        from pytorchcv.models.pyramidnet import PyramidNet
        from pytorchcv.models.pyramidnet_cifar import CIFARPyramidNet

    stem = 16 if small else 64
    widths, bottleneck = plan_widths(model, stem, small)
    channels = [[4 * width if bottleneck else width for width in stage] for stage in widths]
    network = (CIFARPyramidNet if small else PyramidNet)(channels, stem, bottleneck, num_classes=spec.num_classes)
    return network


class _PerImage(Dataset[tuple[Tensor, int]]):
    def __init__(self, images: ImageSet, config: Config) -> None:
        size, data = config.data.image_size, config.data
        small = size <= LARGEST_SMALL_IMAGE and not isinstance(images.source, FileSource)
        crop = transforms.RandomCrop(size, 4) if small else transforms.RandomResizedCrop(size)
        normalize = transforms.Normalize([mean / 255 for mean in data.mean], [std / 255 for std in data.std])
        self.transform = transforms.Compose([crop, transforms.RandomHorizontalFlip(), transforms.ToTensor(), normalize])
        self.images = images

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        source = self.images.source
        if isinstance(source, FileSource):
            image = Image.open(Path(source.folder, self.images.name(index))).convert("RGB")
        else:
            image = self.images.open(index)
        return self.transform(image), int(self.images.labels[index])


def run_peer(images: ImageSet, watch: Stopwatch) -> None:
    plan, device = watch.plan, watch.device
    config, recipe, tuned, on_gpu = plan.config, plan.config.recipe, plan.contender.tuned, device.type == "cuda"
    workers = config.data.num_workers()
    loader = DataLoader(_PerImage(images, config), recipe.batch_size, True, num_workers=workers, pin_memory=on_gpu)
    if plan.measure == "input":
        watch.start()
        for inputs, _ in loader:
            inputs.to(device, non_blocking=True)
            if watch.lap():
                return

    torch.backends.cudnn.benchmark = True
    memory_format = torch.channels_last if tuned else torch.contiguous_format
    network: Any = peer_network(config.network).to(device, memory_format=memory_format)  # type: ignore[call-overload]
    optimizer = torch.optim.SGD(network.parameters(), recipe.lr, 0.9, weight_decay=1e-4, nesterov=recipe.nesterov)
    network = torch.compile(network) if tuned else network
    precision = config.trainer.training_precision() if tuned else "fp32"
    watch.start()
    for inputs, labels in loader:
        with torch.autocast(device.type, DTYPES[precision], enabled=precision != "fp32"):
            logits = network(inputs.to(device, non_blocking=True, memory_format=memory_format))
            loss = nn.functional.cross_entropy(logits, labels.to(device, non_blocking=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if watch.lap():
            return
