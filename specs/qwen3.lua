-- Qwen3 normalizes each head of Q and of K with Llama's rounding, and the heads share one weight.
-- Give x the row stride of the packed QKV tensor to run on a slice of it.
for name, heads in pairs { q = 32, k = 8 } do
  kernel("qwen3_" .. name .. "_norm") {
    dtype = "bf16", channels = heads * 128, backward = true, shapes = { { 2048, heads * 128 } },
    rms_norm { groups = heads, eps = 1e-6, affine = false }, round(),
    scale { name = "gamma", axes = { "member" } },
  }
end

-- As vLLM serves it: RoPE follows in the same kernel, which rounds once. y may be x itself, and cos
-- and sin the two halves of one table.
kernel "qwen3_q_rope" {
  dtype = "bf16", channels = 32 * 128, groups = 32, shapes = { { 2048, 32 * 128 } },
  rms_norm { groups = 32, eps = 1e-6, axes = "member" }, rope { indexed = true },
}
