-- Mamba2 gates, then normalizes, all in f32 with one rounding.
kernel "mamba2_gated_norm" {
  dtype = "bf16", channels = 5120, backward = true, shapes = { { 2048, 5120 } },
  gate(silu), rms_norm { eps = 1e-5 },
}

-- Models trained with tensor parallelism normalize each group, with a weight for every channel.
kernel "mamba2_grouped_norm" {
  dtype = "bf16", channels = 8192, backward = true, shapes = { { 128, 8192 } },
  gate(silu), rms_norm { groups = 8, eps = 1e-5 },
}
