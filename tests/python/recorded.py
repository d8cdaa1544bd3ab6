"""Models for test_record.py, which records them in one process and checks them in another."""

import torch
import torch.nn.functional as F
from torch import nn

import normforge
import normforge.torch as nft
from comparing import assert_near


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(24, 24), nn.RMSNorm(24, eps=1e-6)

    def forward(self, x):
        return self.norm(F.relu(self.linear(x)) + x)


def build(name):
    """The model, and inputs for a batch of two."""
    if name != "block":
        import architectures

        return architectures.build(name)
    torch.manual_seed(0)
    return Block(), {"x": torch.randn(2, 5, 24)}


def inputs(name, batch):
    return {key: torch.cat([x, x.flip(-1)])[:batch].clone() for key, x in build(name)[1].items()}


def prepare(name, route):
    model, _ = build(name)
    if route == "backend":
        return torch.compile(model, backend="normforge")
    assert nft.patch(model).replaced
    return model


def run(name, model, batch, training=True):
    """The output, and in training all the gradients as one tensor."""
    with torch.set_grad_enabled(training):
        output = model.train(training)(**inputs(name, batch))
    y = output if isinstance(output, torch.Tensor) else output[0]
    if not training:
        return [y]
    grads = torch.autograd.grad(y.sin().sum(), list(model.parameters()), materialize_grads=True)
    return [y, torch.cat([grad.flatten() for grad in grads])]


def check(name, routes, batches):
    """That kernels run, that nothing falls back, and that the results are eager's."""
    for route in routes:
        model = prepare(name, route)
        for batch in batches:
            for training in (True, False):
                before = normforge.stats()["launches"]
                found = run(name, model, batch, training)
                case = route, batch, training, normforge.stats()
                assert normforge.stats()["launches"] > before, case
                assert normforge.stats()["fallbacks"] == normforge.stats()["compiles"] == 0, case
                assert_near(found, run(name, build(name)[0], batch, training))
