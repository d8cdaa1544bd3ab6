-- GPT-2: LayerNorm before each block, and the tanh form of GELU.
kernel "gpt2_norm" {
  channels = 768, backward = true, shapes = { { 1, 768 }, { 1024, 768 } },
  layer_norm { eps = 1e-5 },
}

-- The end of one block and the norm of the next: `sum` is the residual stream.
kernel "gpt2_add_norm" {
  channels = 768, backward = true, shapes = { { 1024, 768 } },
  bias(), dropout(0.1), residual(), output "sum", layer_norm { eps = 1e-5 },
}

kernel "gpt2_mlp" {
  channels = 3072, backward = true, shapes = { { 256, 3072 } },
  bias(), gelu_tanh(),
}
