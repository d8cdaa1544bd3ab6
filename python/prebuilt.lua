-- The kernels that a wheel carries for machines with no C compiler. `./dev regenerate` records them
-- from tests/python/prebuilt.py.

kernel "batch_norm_19ed103d" {
  dtype = "f16", layout = "channels_first", backward = true,
  batch_norm { training = false }
}
kernel "batch_norm_3e37aeae" {
  dtype = "f32", layout = "channels_first", backward = true,
  batch_norm { training = false }
}
kernel "batch_norm_4ef82a1e" {
  dtype = "f32", backward = true,
  batch_norm()
}
kernel "batch_norm_58c27e89" {
  dtype = "f16", layout = "channels_first", backward = true,
  batch_norm()
}
kernel "batch_norm_6e827f6f" {
  dtype = "bf16", backward = true,
  batch_norm { training = false }
}
kernel "batch_norm_71550e4f" {
  dtype = "bf16", dtypes = { running_mean = "f32", running_var = "f32", gamma = "f32", beta = "f32" }, layout = "channels_first", backward = true,
  batch_norm { training = false }
}
kernel "batch_norm_7a8d806a" {
  dtype = "bf16", backward = true,
  batch_norm()
}
kernel "batch_norm_7b7c81c8" {
  dtype = "f16", backward = true,
  batch_norm()
}
kernel "batch_norm_80dae01d" {
  dtype = "bf16", layout = "channels_first", backward = true,
  batch_norm()
}
kernel "batch_norm_8133f6c1" {
  dtype = "f16", backward = true,
  batch_norm { training = false }
}
kernel "batch_norm_8a6ecc11" {
  dtype = "f32", backward = true,
  batch_norm { training = false }
}
kernel "batch_norm_8f66bcd5" {
  dtype = "bf16", layout = "channels_first", backward = true,
  batch_norm { training = false }
}
kernel "batch_norm_8fd97624" {
  dtype = "f32", layout = "channels_first", backward = true,
  batch_norm()
}
kernel "batch_norm_a12df1e4" {
  dtype = "bf16", dtypes = { running_mean = "f32", running_var = "f32", gamma = "f32", beta = "f32" }, backward = true,
  batch_norm()
}
kernel "batch_norm_dbe41d0e" {
  dtype = "bf16", dtypes = { running_mean = "f32", running_var = "f32", gamma = "f32", beta = "f32" }, backward = true,
  batch_norm { training = false }
}
kernel "batch_norm_f7620105" {
  dtype = "bf16", dtypes = { running_mean = "f32", running_var = "f32", gamma = "f32", beta = "f32" }, layout = "channels_first", backward = true,
  batch_norm()
}
kernel "group_norm_0843961b" {
  dtype = "f32", backward = true,
  group_norm { groups = 32 }
}
kernel "group_norm_2181f6dc" {
  dtype = "bf16", backward = true,
  group_norm { groups = 32 }
}
kernel "group_norm_2eb0770e" {
  dtype = "f32", backward = true,
  out_dtype = "f32", group_norm { groups = 32 }, silu()
}
kernel "group_norm_3e05e2ba" {
  dtype = "f32", layout = "channels_first", backward = true,
  group_norm { groups = 32 }
}
kernel "group_norm_45870b7d" {
  dtype = "f16", layout = "channels_first", backward = true,
  out_dtype = "f16", group_norm { groups = 32 }, round { dtype = "f16" }, silu()
}
kernel "group_norm_491028a9" {
  dtype = "bf16", layout = "channels_first", backward = true,
  out_dtype = "bf16", group_norm { groups = 32 }, round { dtype = "bf16" }, silu()
}
kernel "group_norm_54704818" {
  dtype = "bf16", dtypes = { gamma = "f32", beta = "f32" }, layout = "channels_first", backward = true,
  out_dtype = "bf16", group_norm { groups = 32 }, round { dtype = "bf16" }, silu()
}
kernel "group_norm_6b3ad141" {
  dtype = "bf16", dtypes = { gamma = "f32", beta = "f32" }, backward = true,
  group_norm { groups = 32 }
}
kernel "group_norm_6bdf1971" {
  dtype = "f16", dtypes = { gamma = "f32", beta = "f32" }, backward = true,
  group_norm { groups = 32 }
}
kernel "group_norm_6f18a9a1" {
  dtype = "f16", layout = "channels_first", backward = true,
  group_norm { groups = 32 }
}
kernel "group_norm_76c3d3c6" {
  dtype = "f32", layout = "channels_first", backward = true,
  out_dtype = "f32", group_norm { groups = 32 }, silu()
}
kernel "group_norm_930ed6c7" {
  dtype = "f16", backward = true,
  group_norm { groups = 32 }
}
kernel "group_norm_96c62b06" {
  dtype = "bf16", backward = true,
  out_dtype = "bf16", group_norm { groups = 32 }, round { dtype = "bf16" }, silu()
}
kernel "group_norm_a9bd0b8c" {
  dtype = "bf16", dtypes = { gamma = "f32", beta = "f32" }, layout = "channels_first", backward = true,
  group_norm { groups = 32 }
}
kernel "group_norm_afb3fa2a" {
  dtype = "bf16", dtypes = { gamma = "f32", beta = "f32" }, backward = true,
  out_dtype = "bf16", group_norm { groups = 32 }, round { dtype = "bf16" }, silu()
}
kernel "group_norm_c86981f7" {
  dtype = "f16", dtypes = { gamma = "f32", beta = "f32" }, layout = "channels_first", backward = true,
  group_norm { groups = 32 }
}
kernel "group_norm_ca7f0783" {
  dtype = "f16", backward = true,
  out_dtype = "f16", group_norm { groups = 32 }, round { dtype = "f16" }, silu()
}
kernel "group_norm_cba3b03e" {
  dtype = "bf16", layout = "channels_first", backward = true,
  group_norm { groups = 32 }
}
kernel "layer_norm_4a3ddcf6" {
  dtype = "bf16", backward = true,
  layer_norm()
}
kernel "layer_norm_67a05dc9" {
  dtype = "bf16", dtypes = { gamma = "f32", beta = "f32" }, backward = true,
  layer_norm()
}
kernel "layer_norm_7459d102" {
  dtype = "f16", backward = true,
  layer_norm()
}
kernel "layer_norm_a3dc52dd" {
  dtype = "f32", backward = true,
  layer_norm()
}
kernel "layer_norm_eb0fd86c" {
  dtype = "f16", dtypes = { gamma = "f32", beta = "f32" }, backward = true,
  layer_norm()
}
kernel "regrouped_norm_850d7bbd" {
  dtype = "bf16", dtypes = { gamma = "f32", beta = "f32" }, layout = "channels_first", backward = true,
  group_norm { axes = { "sample", "channel" }, dtype = "f32", groups = 1 }
}
kernel "regrouped_norm_d9303835" {
  dtype = "f16", dtypes = { gamma = "f32", beta = "f32" }, layout = "channels_first", backward = true,
  group_norm { axes = { "sample", "channel" }, dtype = "f32", groups = 1 }
}
kernel "regrouped_norm_fb9b17b5" {
  dtype = "f32", layout = "channels_first", backward = true,
  group_norm { axes = { "sample", "channel" }, dtype = "f32", groups = 1 }
}
kernel "residual_layer_norm_03bea434" {
  dtype = "f32", backward = true,
  out_dtype = "f32", residual(), layer_norm()
}
kernel "residual_layer_norm_1a89b470" {
  dtype = "bf16", dtypes = { residual = "f32", gamma = "f32", beta = "f32" }, backward = true,
  out_dtype = "f32", dropout(), round { dtype = "bf16" }, residual(), layer_norm()
}
kernel "residual_layer_norm_2d6d2132" {
  dtype = "bf16", backward = true,
  out_dtype = "bf16", residual(), round { dtype = "bf16" }, layer_norm()
}
kernel "residual_layer_norm_63388268" {
  dtype = "bf16", dtypes = { residual = "f32", gamma = "f32", beta = "f32" }, backward = true,
  out_dtype = "f32", residual(), layer_norm()
}
kernel "residual_layer_norm_64f02a34" {
  dtype = "bf16", backward = true,
  out_dtype = "bf16", dropout(), round { dtype = "bf16" }, residual(), round { dtype = "bf16" }, layer_norm()
}
kernel "residual_layer_norm_b5d5447c" {
  dtype = "f16", backward = true,
  out_dtype = "f16", dropout(), round { dtype = "f16" }, residual(), round { dtype = "f16" }, layer_norm()
}
kernel "residual_layer_norm_d684bffc" {
  dtype = "f16", backward = true,
  out_dtype = "f16", residual(), round { dtype = "f16" }, layer_norm()
}
kernel "residual_layer_norm_eea2a4ab" {
  dtype = "f32", backward = true,
  out_dtype = "f32", dropout(), residual(), layer_norm()
}
kernel "rms_norm_06ec3711" {
  dtype = "bf16", dtypes = { gamma = "f32" }, backward = true,
  rms_norm()
}
kernel "rms_norm_37470faa" {
  dtype = "f32", backward = true,
  rms_norm()
}
kernel "rms_norm_3b42203c" {
  dtype = "bf16", backward = true,
  out_dtype = "bf16", rms_norm { affine = false }, round { dtype = "bf16" }, scale { name = "gamma" }
}
kernel "rms_norm_41790ce0" {
  dtype = "bf16", dtypes = { gamma = "f32" }, backward = true,
  out_dtype = "bf16", rms_norm { zero_centered = true }
}
kernel "rms_norm_47e6b305" {
  dtype = "f16", backward = true,
  out_dtype = "f16", rms_norm { affine = false }, round { dtype = "f16" }, scale { name = "gamma" }
}
kernel "rms_norm_54a9f0aa" {
  dtype = "bf16", backward = true,
  rms_norm()
}
kernel "rms_norm_5e26bef6" {
  dtype = "bf16", backward = true,
  out_dtype = "bf16", rms_norm { zero_centered = true }
}
kernel "rms_norm_8f654293" {
  dtype = "f16", dtypes = { gamma = "f32" }, backward = true,
  rms_norm()
}
kernel "rms_norm_9498ea45" {
  dtype = "f16", backward = true,
  out_dtype = "f16", rms_norm { zero_centered = true }
}
kernel "rms_norm_b21cd8ae" {
  dtype = "f16", backward = true,
  rms_norm()
}
kernel "rms_norm_e811bd02" {
  dtype = "f32", backward = true,
  out_dtype = "f32", rms_norm { zero_centered = true }
}
kernel "rms_norm_edde3d98" {
  dtype = "bf16", dtypes = { gamma = "f32" }, backward = true,
  out_dtype = "f32", rms_norm { affine = false }, round { dtype = "bf16" }, scale { name = "gamma" }
}
