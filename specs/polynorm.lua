-- PolyNorm, the activation of Motif: a learnt sum of the first three powers, each normalized.
local function polynorm(x)
  local y = input "bias"
  for power = 1, 3 do
    local normalized = rms_norm(x ^ power, { name = "power" .. power, eps = 1e-6, affine = false })
    y = y + input("weight" .. power) * normalized
  end
  return y
end

kernel "polynorm" { dtype = "bf16", backward = true, shapes = { { 512, 8192 } }, polynorm }
