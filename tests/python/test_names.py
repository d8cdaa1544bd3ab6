"""What a user sees of the public names: reprs, help and pickles."""

import pickle
import pickletools

import pytest

import normforge
import normforge.torch as nft

pytestmark = pytest.mark.quick

SPEC = 'gate(), output "gated", rms_norm { eps = 1e-6 }'


@pytest.mark.parametrize("package", [normforge, nft])
def test_a_kernels_repr_says_what_a_call_takes(package):
    call = "(x, /, *, gate, gamma=None, eps=1e-06) -> y, gated"
    assert repr(package.Kernel(SPEC)) == f"Kernel(gate, output, rms_norm: {call})"
    assert repr(package.kernel("relu")) == "Kernel(relu: (x) -> y)"


@pytest.mark.parametrize("package", [normforge, nft])
def test_each_name_has_help_and_each_class_its_public_module(package):
    for each in [getattr(package, name) for name in package.__all__ if name != "__version__"]:
        assert each.__doc__, each
        assert not isinstance(each, type) or each.__module__ == package.__name__


def test_pickles_name_nothing_private():
    things = normforge.kernel(SPEC), nft.kernel(SPEC).eval(), nft.RMSNorm(4), nft.PatchReport()
    data = pickle.dumps(things, protocol=2)
    names = [name for code, name, _ in pickletools.genops(data) if code.name == "GLOBAL"]
    assert {name for name in names if name.startswith("normforge")} == {
        "normforge Kernel",
        "normforge.torch Kernel",
        "normforge.torch RMSNorm",
        "normforge.torch PatchReport",
    }
    assert repr(pickle.loads(data)) == repr(things)
