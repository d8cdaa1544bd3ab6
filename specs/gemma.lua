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

-- That, and then the norm before the next block, on the stream as it is stored.
kernel "gemma3_sandwich" {
  dtype = "bf16", backward = true, shapes = { { 4096, 2560 } },
  norm { name = "post" }, round(), residual(), output "stream", norm,
}
