-- The plain norms, at any width and in each dtype.
for _, dtype in ipairs { "f32", "f16", "bf16" } do
  local shapes = { { 512, 768 }, dtype ~= "f16" and { 8192, 4096 } or nil }
  kernel("layer_norm_" .. dtype) { dtype = dtype, backward = true, shapes = shapes, layer_norm() }
  kernel("rms_norm_" .. dtype) { dtype = dtype, backward = true, shapes = shapes, rms_norm() }
end
