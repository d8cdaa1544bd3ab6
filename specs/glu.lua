-- Gated linear units. Unfused code rounds the activation before it multiplies, and so do these.
-- x and gate may be the halves of one tensor: give both its row stride.
local function rounded(activation)
  return function(x) return round(activation(x)) end
end

kernel "swiglu" {
  dtype = "bf16", backward = true, shapes = { { 1024, 14336 } },
  gate(rounded(silu)),
}

kernel "geglu" {
  dtype = "bf16", backward = true, shapes = { { 256, 9216 } },
  gate(rounded(gelu_tanh)),
}

-- The packed output of one matrix product, straight into the form that Blackwell's next one reads.
kernel "swiglu_nvfp4" {
  dtype = "bf16", shapes = { { 1024, 2 * 14336 } },
  glu(silu), quantize { "nvfp4", scale_layout = "swizzled" },
}
