"""A GPU waits for every operation that the host launches, so their number is fixed. Batching changes no result."""

import copy

import pytest
import timm.optim
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from convsmith.evaluation.loop import place
from convsmith.layers.norm import convert_sync_batchnorm, share_running_state
from convsmith.methods.mirroring import MirrorTies
from convsmith.methods.muon import Muon
from convsmith.methods.orthogonalizing import Orthogonalizer
from convsmith.methods.wrappers import ascended, update_average
from convsmith.models.classifier import create_network
from tests.support import config_of, roughen

CPU = torch.device("cpu")


class Counting(TorchDispatchMode):
    """Views too, which take the host's time. Where lists must be broadcast, CUDA launches each tensor by itself."""

    count = 0

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        lists = [one for one in arguments if isinstance(one, list) and one and isinstance(one[0], torch.Tensor)]
        shapes = {tuple(tensor.shape for tensor in tensors) for tensors in lists}
        if function.namespace != "profiler":
            self.count += len(lists[0]) if "_foreach" in function.__name__ and len(shapes) > 1 else 1
        return function(*arguments, **(keywords or {}))


def operations_of(work):
    work()  # the first time makes the buffers
    with Counting() as counting:
        work()
    return counting.count


def network_of(*overrides):
    config = config_of("trainer.accelerator=cpu", *overrides)
    return place(create_network(config.network, 0), config, CPU), config


def optimizer_of(*overrides):
    network, config = network_of(*overrides)
    for weight in network.parameters():
        weight.grad = torch.ones_like(weight)
    return network, config.optimizer.optimize(list(network.parameters()), network, config.recipe)


@pytest.mark.parametrize("optimizer", ["muon", "muon_normalized"])
@pytest.mark.parametrize(("model", "most"), [("pyramidnet_fast", 80), ("pyramidnet_bottleneck", 500)])
def test_muon_takes_few_operations(optimizer, model, most, monkeypatch):
    monkeypatch.setattr("convsmith.methods.orthogonalizing._gram_pays", lambda *_: False)  # as on a GPU
    assert operations_of(optimizer_of(f"model={model}", f"optimizer={optimizer}")[1].step) <= most


def test_mirrored_pairs_are_tied_in_four_operations():
    ties = MirrorTies(optimizer_of("model=pyramidnet_fast", "model.alpha=2")[0])
    assert operations_of(ties.tie_weights) == operations_of(ties.tie_gradients) == 4


def test_sam_and_the_average_take_as_many_operations_at_any_depth():
    def counted(depth):
        network, _ = optimizer_of(f"model.depth={depth}")
        average = copy.deepcopy(network)

        def step():
            with ascended(list(network.parameters()), 0.05):
                update_average(average, network, 0.9, 1)

        return operations_of(step)

    assert counted(11) == counted(29) <= 20


def test_ranks_exchange_only_the_buffers_that_a_part_may_train_with(monkeypatch):
    network, exchanged = network_of("model.depth=11", "conv=steerable")[0], []
    convert_sync_batchnorm(network, on_gpu=False)
    network.head.register_buffer("centers", torch.zeros(3))
    monkeypatch.setattr("torch.distributed.broadcast", lambda buffer, _: exchanged.append(buffer))
    share_running_state(network)
    assert [id(buffer) for buffer in exchanged] == [id(network.head.centers)]


def test_padding_takes_the_same_few_operations_at_any_depth():
    def more_for_padding(depth):
        counts = []
        for padded in (True, False):
            network, _ = network_of(f"model.depth={depth}", "model.alpha=27", f"trainer.pad_widths={padded}")
            images = torch.randn(2, 3, 8, 8).contiguous(memory_format=torch.channels_last)

            def step(network=network, images=images):
                network.zero_grad()
                network(images).sum().backward()

            counts.append(operations_of(step))
        return counts[0] - counts[1]

    assert more_for_padding(56) <= max(0, more_for_padding(20)) <= 30


def penalized(network, loss):
    gradients = torch.autograd.grad(loss, list(network.parameters()), create_graph=True)
    return sum(gradient.square().sum() for gradient in gradients)


def delete(network):
    network.backbone.units()[1].deleted = True


def reshape(network):
    branch = network.backbone.units()[1].branch
    torch.manual_seed(0)
    branch.conv1 = nn.Conv2d(branch.conv1.in_channels, branch.conv1.out_channels, 1, 2, bias=False).double()


@pytest.mark.parametrize("change", [penalized, delete, reshape, lambda network: network.freeze("stage1")])
def test_padding_changes_no_gradient_whatever_is_done_to_the_network(change):
    images, found = torch.randn(4, 3, 8, 8, dtype=torch.float64), []
    for padded in (True, False):
        network = network_of("model=pyramidnet", "model.depth=8", "model.alpha=9", f"trainer.pad_widths={padded}")[0]
        network.double()(images)
        if change is not penalized:
            change(network)
        loss = network(images).square().sum()
        (penalized(network, loss) if change is penalized else loss).backward()
        found.append(([weight.grad for weight in network.parameters()], list(network.buffers())))
    torch.testing.assert_close(*found)


def test_matrices_of_any_sizes_come_out_as_each_would_alone():
    shapes = [(8, 3, 3, 3), (40, 10), (5, 5), (16, 8, 1, 1), (3, 70), (40, 10), (9, 4, 3, 3), (1, 6)]
    shapes.insert(1, (256, 180, 3, 3))  # which is long enough to be iterated on its Gram matrix
    matrices = [torch.randn(shape) * 10.0**-number for number, shape in enumerate(shapes)]
    matrices[0] = matrices[0].contiguous(memory_format=torch.channels_last)
    a, b, c = coefficients = 3.4445, -4.7750, 2.0315
    scales = torch.arange(1.0, len(shapes) + 1)
    found = Orthogonalizer(matrices, scales, [coefficients] * 4, 1e-20)(matrices)
    for matrix, scale, result in zip(matrices, scales, found, strict=True):
        left, values, right = torch.linalg.svd(matrix.flatten(1).double(), full_matrices=False)
        values = values / values.norm()
        for _ in range(4):
            values = a * values + b * values**3 + c * values**5
        torch.testing.assert_close(result.flatten(1), scale * (left * values @ right).float(), atol=1e-3, rtol=0)


@pytest.mark.parametrize("nesterov", [False, True])
def test_muon_takes_timms_steps(nesterov, monkeypatch):
    ours = roughen(nn.Sequential(nn.Conv2d(3, 6, 3), nn.Conv2d(6, 20, 1), nn.Flatten(), nn.Linear(20, 4)))
    theirs = copy.deepcopy(ours)

    def groups(network):
        matrices, vectors = ([p for p in network.parameters() if (p.ndim > 1) == many] for many in (True, False))
        return [{"params": matrices, "weight_decay": 0.1}, {"params": vectors, "use_muon": False}]

    optimizers = [
        Muon(groups(ours), 0.01, 0.9, nesterov, 5, (0.9, 0.95)),
        timm.optim.Muon(groups(theirs), 0.01, momentum=0.9, nesterov=nesterov, betas=(0.9, 0.95)),
    ]
    start = [weight.detach().clone() for weight in ours.parameters()]
    for _ in range(4):
        for one, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for first, one, other in zip(start, ours.parameters(), theirs.parameters(), strict=True):
        assert (one - other).norm() < (0.05 if one.ndim > 1 else 1e-4) * (other - first).norm()  # timm iterates in bf16


@pytest.mark.parametrize("optimizer", ["muon", "muon_normalized"])
def test_a_very_wide_matrix_takes_adams_step(optimizer):
    network, optimizer = optimizer_of("model.depth=11", "head=fc", "head.width=1100", f"optimizer={optimizer}")
    by_muon = {weight for group in optimizer.param_groups if group["use_muon"] for weight in group["params"]}
    wide = [weight for weight in network.parameters() if weight.shape == (1100, 1100)]
    assert wide and by_muon.isdisjoint(wide) and by_muon
