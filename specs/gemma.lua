-- Gemma stores its weight about zero and rounds once, at the end: round(n * (1 + gamma)).
local norm = rms_norm { eps = 1e-6, zero_centered = true }

kernel "gemma_norm" {
  dtype = "bf16", backward = true, shapes = { { 512, 2304 } },
  norm,
}

-- Gemma 2 and 3 also normalize a block's output before it joins the stream.
kernel "gemma_norm_add" {
  dtype = "bf16", backward = true, shapes = { { 512, 2304 } },
  norm, round(), residual(),
}
