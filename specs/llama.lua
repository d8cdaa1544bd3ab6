-- Llama normalizes in f32, rounds, and only then multiplies by its weight: gamma * round(n).
local function llama_norm(x)
  return scale(round(rms_norm(x, { eps = 1e-5, affine = false })), "gamma")
end

kernel "llama_norm" {
  dtype = "bf16", backward = true, shapes = { { 1, 4096 } },
  llama_norm,
}

-- The end of one block and the norm of the next: `sum` is the residual stream.
kernel "llama_add_norm" {
  dtype = "bf16", backward = true, shapes = { { 32, 8192 }, { 4096, 4096 } },
  residual(), output "sum", llama_norm,
}

-- The same with the stream in f32, as in long training runs.
kernel "llama_add_norm_f32_stream" {
  dtype = "bf16", backward = true, shapes = { { 256, 4096 } },
  residual { dtype = "f32" }, output { "sum", dtype = "f32" }, llama_norm,
}

-- Serving: the input of an int8 matrix product, with a scale for each row.
kernel "llama_add_norm_int8" {
  dtype = "bf16", shapes = { { 2048, 4096 } },
  residual(), rms_norm { eps = 1e-5 }, quantize "int8",
}
