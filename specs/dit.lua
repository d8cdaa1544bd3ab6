-- adaLN in DiT and Flux. mod_scale, mod_shift and mod_gate are usually chunks of one modulation
-- vector: give them its sample stride.
local norm = layer_norm { eps = 1e-6, affine = false }

kernel "dit_modulate" {
  channels = 1152, backward = true, shapes = { { 4, 256, 1152 } },
  norm, modulate(),
}

-- The gated end of one block and the modulated norm of the next: `sum` is the residual stream.
kernel "flux_block" {
  dtype = "bf16", channels = 3072, backward = true, shapes = { { 1, 4096, 3072 } },
  scale { name = "mod_gate", axes = { "sample", "channel" } }, round(), residual(), output "sum",
  norm, round(), modulate(),
}
