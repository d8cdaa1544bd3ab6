-- BERT: LayerNorm after each residual sum.
kernel "bert_norm" {
  channels = 768, shapes = { { 512, 768 } },
  layer_norm { eps = 1e-12 },
}

-- Mixed precision, where autocast computes the sum and the norm in f32.
kernel "bert_output" {
  dtype = "bf16", param_dtype = "f32", channels = 768, backward = true, shapes = { { 4096, 768 } },
  bias(), dropout(0.1), residual(), layer_norm { eps = 1e-12 },
}

kernel "bert_mlp" {
  channels = 3072, backward = true, shapes = { { 2048, 3072 } },
  bias(), gelu(), dropout(0.1),
}
