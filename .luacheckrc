-- The spec language is written in ordinary Lua 5.4; specs see only the language's own globals.
std = "lua54"
max_line_length = 120

local function words(text)
  local list = {}
  for word in text:gmatch "%S+" do list[#list + 1] = word end
  return list
end

stds.spec = {
  read_globals = words [[
    assert error ipairs math pairs select string table tonumber tostring type
    kernel input scalar c_function
    layer_norm rms_norm group_norm instance_norm simple_norm l2_norm batch_norm global_response_norm
    reduce_sum reduce_mean reduce_max reduce_min log_sum_exp softmax log_softmax index size detach swap rope glu
    bias scale residual modulate gate clamp round output quantize dropout drop_path
    relu relu6 leaky_relu squared_relu star_relu smelu gelu gelu_tanh quick_gelu silu softplus mish
    elu selu hard_sigmoid hard_swish
    abs atan copysign cos erf exp expm1 floor log log1p max min normal_cdf pow rsqrt sigmoid sin sqrt tanh
    where lt le gt ge eq ne
  ]],
}

files["generator"] = { read_globals = { "embedded" } }
files["templates"] = { read_globals = words "capture embedded emit include program" }
for _, folder in ipairs { "bench", "examples", "python", "specs", "tests" } do files[folder] = { std = "spec" } end
files["python/prebuilt.lua"] = { max_line_length = false } -- it is recorded
