"""What users stored with release 0.1.0 goes on serving the calls that it served."""

import copy
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import normforge
import normforge.torch as nft

ROOT = Path(__file__).parents[2]
MODELS = ROOT / "tests/frozen/models"
HAS_AVX2 = " avx2 " in Path("/proc/cpuinfo").read_text()

PATCHED = """
    import copy, torch, normforge, normforge.torch as nft
    from torch.testing import assert_close
    from transformers.models.llama.modeling_llama import LlamaRMSNorm

    def compare(module, *inputs, **tolerances):
        patched, results = copy.deepcopy(module), []
        assert nft.patch(patched).replaced
        for each in (module, patched):
            x = inputs[0].clone().requires_grad_()
            y = each(x, *inputs[1:])
            results.append([y, *torch.autograd.grad(y, x, inputs[0].flip(0))])
        assert_close(*results, **tolerances)

    torch.manual_seed(0)
    x = torch.randn(2, 5, 64)
    compare(LlamaRMSNorm(64).bfloat16(), x.bfloat16(), atol=2**-6, rtol=2**-6)
"""


def without_a_compiler(pack, folder):
    return {"NORMFORGE_PACK": pack, "NORMFORGE_CC": "absent", "NORMFORGE_CACHE": folder}


@pytest.mark.skipif(not HAS_AVX2, reason="this processor lacks AVX2")
def test_a_pack_serves_patched_models_and_kernels_with_no_compiler(python, tmp_path):
    code = f"""{PATCHED}
    from diffusers.models.resnet import ResnetBlock2D
    from transformers.models.bert.modeling_bert import BertConfig, BertSelfOutput

    bert = BertSelfOutput(BertConfig(hidden_size=64, num_attention_heads=2))
    compare(bert.eval(), x, x + 1)
    nft.patch(bert.train())
    bert(x, x).sum().backward()
    for layout in (torch.contiguous_format, torch.channels_last):
        image = torch.randn(2, 8, 5, 5).to(memory_format=layout)
        compare(ResnetBlock2D(in_channels=8, groups=4, temb_channels=None), image, None)

    kernels = nft.load("{MODELS}/models.lua")
    assert kernels["wrapped"](torch.tensor([7.0])).item() == 4
    assert kernels["from_c"](torch.tensor([-5.0]).bfloat16(), bias=torch.ones(1)).item() == -1
    ones = torch.ones(2, 8).bfloat16()
    y, *_ = nft.kernel('residual(), output "sum", rms_norm(), quantize()')(ones, residual=ones)
    assert y.eq(127).all()
    print(normforge.stats())
    """
    stats = python(code, **without_a_compiler(MODELS / "models.pack", tmp_path))
    assert stats == "{'launches': 17, 'compiles': 0, 'fallbacks': 0}"


def test_a_pack_of_llamas_spec_serves_a_patched_llama(python, tmp_path):
    if not (Path(normforge.__file__).parent / "bin/normforge").exists():
        pytest.skip("needs the installed wheel's command line")
    pack = tmp_path / "llama.pack"
    export = ["pack", "export", ROOT / "specs/llama.lua", "--kernel", "llama_norm", "-o", pack]
    python(
        f"import sys, runpy; sys.argv[1:] = {list(map(os.fspath, export))}; "
        "runpy.run_module('normforge', run_name='__main__')"
    )
    stats = python(f"{PATCHED}\n    print(normforge.stats())", **without_a_compiler(pack, tmp_path))
    assert stats == "{'launches': 2, 'compiles': 0, 'fallbacks': 0}"


def test_a_pickled_patched_model_runs_its_kernels_and_can_be_unpatched(kernels_run):
    model = torch.load(ROOT / "tests/frozen/patched.pt", weights_only=False)
    original = copy.deepcopy(model)
    assert len(nft.unpatch(original)) == 8
    x = torch.randn(2, 8, 3, 8)
    for name, module in model.items():
        inputs = (x, None) if name == "resnet" else (x,)
        with torch.no_grad(), kernels_run(len(inputs)), torch.profiler.profile() as profile:
            found = module(*inputs)
        assert_close(found, original[name](*inputs))
        activations = {"aten::relu_", "aten::silu"} & {event.name for event in profile.events()}
        assert bool(activations) == (name == "apart")  # which was patched with fuse=False


SAVED = (
    "normforge kernel 1\n"
    "0 0 0 1 2 1 1 0 0 0 k\n"
    "function\n"
    "function(x) return x * 2 end\n"
    "0 f32 f 0 0 fff0000000000000 7ff0000000000000 x\n"
    "1 x f 1 0 fff0000000000000 7ff0000000000000 y\n"
    "4 load f 0 x 0 0 0 0 \n"
    "constant 4000000000000000 \n"
    "mul 0 1 \n"
    "round 2 f 0 f32 0 0 0 0 function_out\n"
    "1 3 "
)


@pytest.mark.parametrize(
    "key",
    [
        'fused\n"<spec>"\nkernel "fused" { function(x) return x * 2 end\n}',
        'b\n"/gone/s.lua"\nkernel "a" { relu }\nkernel "b" { function(x) return x * 2 end }\n',
        SAVED,
    ],
    ids=["steps", "file", "saved"],
)
def test_the_keys_in_pickles_and_exported_programs_are_read(key):
    kernel = normforge.Kernel.__new__(normforge.Kernel)
    kernel.__setstate__({"_key": key})
    assert kernel(np.float16([-3])) == -6
