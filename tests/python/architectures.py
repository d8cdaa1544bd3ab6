"""Small architectures with random weights, chosen for the variety of their norms.

Each function in ARCHITECTURES gives a model and its inputs by name. None has dropout, so a model in
training mode is repeatable. They share a few widths, so that they also share kernels.
"""

import functools

import torch
from torch import nn

ARCHITECTURES = {}
WIDTH, HEAD, MLP, VOCABULARY = 32, 16, 64, 96
BATCH, LENGTH = 2, 6


def architecture(function):
    ARCHITECTURES[function.__name__] = function
    return function


def build(name, dtype=torch.float32, **options):
    """The model, in training mode and with weights that matter, and its inputs. It is seeded."""
    torch.manual_seed(0)
    model, inputs = ARCHITECTURES[name](**options)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.min() == parameter.max():  # as gains and biases begin
                parameter.add_(torch.randn_like(parameter) / 4)
    inputs = {key: x.to(dtype) if x.is_floating_point() else x for key, x in inputs.items()}
    return nn.Module.to(model, dtype).train(), inputs


def main_output(output):
    """The logits, hidden states or image, from whatever the library wraps them in."""
    return output if isinstance(output, torch.Tensor) else output[0]


# transformers


def tokens():
    return {"input_ids": torch.randint(3, VOCABULARY, (BATCH, LENGTH))}


def images(size=16):
    return torch.randn(BATCH, 3, size, size)


def from_config(model_type, head="AutoModel", **options):
    import transformers

    config = transformers.AutoConfig.for_model(model_type, **options)
    return getattr(transformers, head).from_config(config)


ENCODER = {
    "hidden_size": WIDTH,
    "intermediate_size": MLP,
    "num_hidden_layers": 1,
    "num_attention_heads": WIDTH // HEAD,
}
TEXT = {
    "vocab_size": VOCABULARY,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "use_cache": False,
}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
GPT = {"n_embd": WIDTH, "n_inner": MLP, "n_layer": 1, "n_head": WIDTH // HEAD, "n_positions": 64}
GPT |= {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}


def causal(model_type, **options):
    return from_config(model_type, "AutoModelForCausalLM", **TEXT | options), tokens()


def decoder(model_type, **options):
    return causal(model_type, **ENCODER | {"num_key_value_heads": 1} | options)


@architecture
def llama():
    return decoder("llama")


@architecture
def qwen3():
    return decoder("qwen3", head_dim=HEAD)


@architecture
def gemma3():
    return decoder("gemma3_text", head_dim=HEAD)


@architecture
def gemma2():
    """It caps its logits with tanh, and its attention is written out."""
    return decoder("gemma2", head_dim=HEAD, attn_implementation="eager")


@architecture
def olmo2():
    return decoder("olmo2")


@architecture
def phi():
    """Its rotation takes half of each head."""
    return decoder("phi", qk_layernorm=True)


@architecture
def cohere():
    return decoder("cohere", use_qk_norm=True, num_key_value_heads=2)


@architecture
def nemotron():
    return decoder("nemotron")


@architecture
def mamba2():
    sizes = {"num_heads": 4, "head_dim": HEAD, "state_size": 8, "n_groups": 1, "chunk_size": 4}
    return causal("mamba2", hidden_size=WIDTH, num_hidden_layers=1, **sizes)


@architecture
def qwen3_next():
    return decoder(
        "qwen3_next",
        num_hidden_layers=2,
        layer_types=["linear_attention", "full_attention"],
        mlp_only_layers=[0, 1],
        head_dim=HEAD,
        linear_key_head_dim=HEAD,
        linear_value_head_dim=HEAD,
        linear_num_key_heads=1,
        linear_num_value_heads=2,
    )


@architecture
def gpt2():
    return causal("gpt2", **GPT)


@architecture
def gptj():
    """Its rotation pairs neighbouring channels."""
    return causal("gptj", rotary_dim=HEAD // 2, **GPT)


@architecture
def bert():
    return from_config("bert", **ENCODER | TEXT | NO_DROPOUT), tokens()


@architecture
def deberta():
    return from_config("deberta", **ENCODER | TEXT | NO_DROPOUT), tokens()


@architecture
def t5():
    sizes = {"d_model": WIDTH, "d_kv": HEAD, "d_ff": MLP, "num_layers": 1, "num_heads": 2}
    model = from_config("t5", dropout_rate=0.0, feed_forward_proj="gated-gelu", **TEXT | sizes)
    return model, tokens() | {"decoder_input_ids": tokens()["input_ids"]}


@architecture
def vit():
    return from_config("vit", image_size=16, patch_size=8, **ENCODER), {"pixel_values": images()}


@architecture
def convnext():
    model = from_config("convnext", num_stages=2, hidden_sizes=[WIDTH] * 2, depths=[1, 1])
    return model, {"pixel_values": images()}


@architecture
def wav2vec2():
    """Its first convolution has a GroupNorm with one channel in each group."""
    model = from_config(
        "wav2vec2",
        conv_dim=(WIDTH, WIDTH),
        conv_stride=(4, 2),
        conv_kernel=(8, 3),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        mask_time_prob=0.0,
        layerdrop=0.0,
        **{f"{part}_dropout": 0.0 for part in ("hidden", "activation", "attention")},
        **ENCODER,
    )
    return model, {"input_values": torch.randn(BATCH, 64)}


# timm


def classifier(model, size=16, memory_format=torch.contiguous_format):
    x = images(size).contiguous(memory_format=memory_format)
    return model.to(memory_format=memory_format), {"x": x}


def small_resnet(**options):
    from timm.models.resnet import BasicBlock, ResNet

    sizes = {"layers": (1, 1), "channels": (WIDTH, WIDTH), "stem_width": WIDTH // 2}
    model = ResNet(BasicBlock, stem_type="deep", num_classes=8, **sizes | options)
    model.layer3 = model.layer4 = nn.Identity()
    return model


def preactivation_resnet(norm_layer):
    from timm.models.resnetv2 import ResNetV2

    sizes = {"layers": (1,), "channels": (4 * WIDTH,), "stem_chs": WIDTH}
    return ResNetV2(num_classes=8, norm_layer=norm_layer, **sizes)


@architecture
def resnet():
    return classifier(small_resnet(), 32, torch.channels_last)


@architecture
def instance_norm_resnet():
    norm = functools.partial(nn.InstanceNorm2d, affine=True, track_running_stats=True)
    return classifier(small_resnet(norm_layer=norm, act_layer=nn.LeakyReLU), 32)


@architecture
def efficientnet():
    from timm.models.efficientnet import EfficientNet, decode_arch_def

    blocks = decode_arch_def([["ds_r1_k3_s1_e1_c32_se0.25"], ["ir_r1_k3_s1_e2_c32_se0.25"]])
    model = EfficientNet(blocks, 8, num_features=MLP, stem_size=WIDTH, act_layer=nn.SiLU)
    return classifier(model, 16, torch.channels_last)


@architecture
def mobilenet_v3():
    from timm.models.mobilenetv3 import MobileNetV3, decode_arch_def

    blocks = decode_arch_def([["ds_r1_k3_s1_e1_c32_nre"], ["ir_r1_k3_s1_e2_c32_se0.25"]])
    return classifier(MobileNetV3(blocks, 8, 3, WIDTH, num_features=MLP, act_layer=nn.Hardswish))


@architecture
def convnext_v2():
    from timm.models.convnext import ConvNeXt

    model = ConvNeXt(depths=(1, 0, 0, 0), dims=(WIDTH,) * 4, use_grn=True, ls_init_value=None)
    model.stages = model.stages[:2]
    return classifier(model, 16, torch.channels_last)


@architecture
def evonorm_b0():
    from timm.layers import EvoNorm2dB0

    return classifier(preactivation_resnet(EvoNorm2dB0))


@architecture
def evonorm_s0():
    from timm.layers import EvoNorm2dS0

    return classifier(preactivation_resnet(functools.partial(EvoNorm2dS0, groups=4)))


@architecture
def filter_response_norm():
    from timm.layers import FilterResponseNormTlu2d

    return classifier(preactivation_resnet(FilterResponseNormTlu2d))


@architecture
def group_norm_resnet():
    from timm.layers import GroupNormAct

    return classifier(preactivation_resnet(functools.partial(GroupNormAct, num_groups=4)))


@architecture
def swin_v2():
    """Its attention normalizes queries and keys to unit length."""
    from timm.models.swin_transformer_v2 import SwinTransformerV2

    sizes = {"embed_dim": WIDTH, "depths": (2,), "num_heads": (2,), "window_size": 2}
    model = SwinTransformerV2(16, num_classes=8, mlp_ratio=2.0, drop_path_rate=0.0, **sizes)
    return classifier(model)


@architecture
def poolformer():
    from timm.layers import GroupNorm1
    from timm.models.metaformer import MetaFormer

    return classifier(MetaFormer(num_classes=8, depths=(1,), dims=(WIDTH,), norm_layers=GroupNorm1))


# diffusers


@architecture
def unet(width=WIDTH, groups=4):
    import diffusers

    model = diffusers.UNet2DModel(
        block_out_channels=(width,),
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        layers_per_block=1,
        norm_num_groups=groups,
    )
    return model, {"sample": images(8), "timestep": torch.tensor([10, 500])}


@architecture
def dit():
    import diffusers

    sizes = {"num_attention_heads": 2, "attention_head_dim": HEAD, "sample_size": 8}
    model = diffusers.DiTTransformer2DModel(in_channels=3, num_layers=1, **sizes)
    for block in model.transformer_blocks:
        block.norm1.emb.class_embedder.dropout_prob = 0.0
    conditions = {"timestep": torch.tensor([10, 500]), "class_labels": torch.tensor([1, 2])}
    return model, {"hidden_states": images(8), **conditions}


@architecture
def flux():
    import diffusers

    model = diffusers.FluxTransformer2DModel(
        in_channels=4,
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=HEAD,
        num_attention_heads=2,
        joint_attention_dim=WIDTH,
        pooled_projection_dim=WIDTH,
        axes_dims_rope=(4, 4, 8),
    )
    return model, {
        "hidden_states": torch.randn(BATCH, LENGTH, 4),
        "encoder_hidden_states": torch.randn(BATCH, 3, WIDTH),
        "pooled_projections": torch.randn(BATCH, WIDTH),
        "timestep": torch.tensor([0.25, 0.5]),
        "img_ids": torch.randint(4, (LENGTH, 3)).float(),
        "txt_ids": torch.zeros(3, 3),
    }


def video_autoencoder(kind, frames):
    sizes = {"base_dim": WIDTH, "z_dim": 4, "dim_mult": [1], "num_res_blocks": 1}
    model = kind(temperal_downsample=[], **sizes)
    return model, {"sample": torch.randn(1, 3, frames, 4, 4)}


@architecture
def wan_autoencoder():
    import diffusers

    return video_autoencoder(diffusers.AutoencoderKLWan, 1)


@architecture
def qwen_image_autoencoder():
    import diffusers

    return video_autoencoder(diffusers.AutoencoderKLQwenImage, 1)
