-- The kernels that a wheel carries for machines with no C compiler. Each must compute just what
-- normforge/torch/_functional.py or _regroup.py asks for.
local function define(name, dtype, param_dtype, layout, norm)
  kernel(table.concat({ name, dtype, param_dtype, layout }, "_")) {
    dtype = dtype, param_dtype = param_dtype, layout = layout, backward = true, norm,
  }
end

for _, dtype in ipairs { "f32", "f16", "bf16" } do
  for _, param_dtype in ipairs { "f32", dtype ~= "f32" and dtype or nil } do
    define("layer_norm", dtype, param_dtype, "channels_last", layer_norm)
    define("rms_norm", dtype, param_dtype, "channels_last", rms_norm)
    define("group_norm", dtype, param_dtype, "channels_last", group_norm(32))
    define("group_norm", dtype, param_dtype, "channels_first", group_norm(32))
  end
  define("regrouped_norm", dtype, "f32", "channels_first",
    group_norm { groups = 1, axes = { "sample", "channel" }, dtype = "f32" })
end
