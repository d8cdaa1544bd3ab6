"""Random programs through the backend, and a plain program for each known hazard.

NORMFORGE_TEST_FULL=1 takes more seeds.
"""

import pytest

from comparing import FULL
from normforge.torch._backend.flow import Flow
from random_graphs import DYNAMIC, Program, check, fails_without_normforge, random_program

ALL = ("x", "y", "w", "b", "row")


@pytest.mark.parametrize("seed", range(300 if FULL else 8))
def test_a_random_program(seed):
    program = random_program(seed)
    print(program)
    try:
        check(program)
    except (AssertionError, RuntimeError):
        if not fails_without_normforge(program):
            raise
        pytest.skip("PyTorch's own tracing gets it wrong")


def test_the_seeds_find_a_planted_fault(monkeypatch):
    monkeypatch.setattr(Flow, "_keep_shared_changes", lambda _: None)
    with pytest.raises(AssertionError, match=r"is off by|share memory"):
        sum(check(random_program(seed)) for seed in range(0, 100, 2))


PLAIN = {
    "a condition of a tracked tensor has no gradient": Program(
        "v = (x > 0).to(F32) * 2; u = y.flip(0)", "v, u", tracked=ALL
    ),
    "a result that is used only under no_grad passes no gradient": Program(
        """
        h = x + y
        u, v = (h * w + b).tanh(), h.tanh() * 2
        with torch.no_grad():
            u = u.flip(0)
        """,
        "u, v",
        tracked=ALL,
    ),
    "a sign has a gradient of zeros": Program("v = x.sign() * 2", "v", tracked=ALL),
    "an overwritten tensor has a gradient of zeros": Program(
        "v = (x * 2 + 1).copy_(y) * w + b", "v", tracked=ALL
    ),
    "a reduction over the batch alone": Program(
        "v = (x * y).mean(0).sigmoid()", "v", tracked=ALL, sizes=DYNAMIC
    ),
    "a change under no_grad keeps the tensor's history": Program(
        """
        v = x * y + 1
        with torch.no_grad():
            v.mul_(2).add_(w)
        """,
        "v",
        tracked=ALL,
    ),
    "an input changes after a kernel has read it": Program(
        "v = (y + w).tanh() + x; y.add_(1)", "v", tracked=("w",)
    ),
    "an input is assigned to after a kernel has read it": Program(
        "v = (y + w).tanh() + x; y[0] = 1", "v", tracked=("w",)
    ),
    "a tensor changes after a kernel has read it": Program(
        "h = y.flip(0); v = (h + w).tanh() + x; h[0] = 1", "v, h", tracked=("w",)
    ),
    "a kernel's other result changes": Program(
        "h = x + y; v = (h + 1).tanh() * 2; h[..., :3].add_(1)", "v, h", tracked=ALL
    ),
    "a batch norm's channels are shuffled": Program(
        """
        v = F.batch_norm(x, mean, var, w, b, True).relu()
        v = v.unflatten(1, (2, 4)).transpose(1, 2).flatten(1, 2)
        v = ((v + y).tanh() * y + 1).relu()
        """,
        "v",
        layout="nchw",
    ),
    "a batch norm's result is overwritten": Program(
        "v = F.batch_norm(x, mean, var, w, b, True).copy_(y) * x + y", "v", layout="nchw"
    ),
    "one subscript takes a half and adds a dimension": Program(
        "v = ((x.repeat(1, 1, 2)[..., :8, None] * 2 + 1).sin() * 2 + 1).tanh()", "v"
    ),
    "a view takes its shape from a tensor of the region": Program(
        "u = x * y + 1; v = u * torch.broadcast_tensors(w, u)[0] + row.expand_as(u)", "v, u"
    ),
    "a concatenation is never used": Program(
        "u = x * w + b; v = -u; torch.cat(u.chunk(2, -1)[::-1], -1).sin()", "v"
    ),
    "a half is halved again": Program(
        """
        h = x.repeat(1, 1, 4)[..., :16]
        v = torch.cat([-h[..., 8:], h[..., :8]], -1) * h
        """,
        "v",
    ),
}


@pytest.mark.parametrize("name", PLAIN)
def test_a_plain_program(name):
    assert check(PLAIN[name]) > 0
