-- Qwen3 normalizes each head of Q and of K with Llama's rounding, and the heads share one weight.
-- Give x the row stride of the packed QKV tensor to run on a slice of it.
for name, heads in pairs { q = 32, k = 8 } do
  kernel("qwen3_" .. name .. "_norm") {
    dtype = "bf16", channels = heads * 128, backward = true, shapes = { { 2048, heads * 128 } },
    rms_norm { groups = heads, eps = 1e-6, affine = false }, round(),
    scale { name = "gamma", axes = { "member" } },
  }
end
