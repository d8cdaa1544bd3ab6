-- The spec of models.pack and of the record in tuning/, which release 0.1.0 made for avx2 and sm_90.
-- They are never made again: a test that fails on them has found a break in compatibility.

-- What a patched BERT asks for, in training and otherwise.
kernel "bert_train" { backward = true, shapes = { 8, 64 }, dropout(0.1), residual(), layer_norm() }
kernel "bert_eval" { backward = true, residual(), layer_norm() }

-- A patched Llama's norm, and the same mathematics in one step.
kernel "llama_list" {
  dtype = "bf16", backward = true,
  rms_norm { affine = false }, round "bf16", scale "gamma",
}
kernel "llama_step" {
  dtype = "f16",
  function(x) return scale(round(rms_norm(x, { affine = false })), "gamma") end,
}

-- A patched resnet block of diffusers.
for _, layout in ipairs { "channels_first", "channels_last" } do
  kernel("resnet_" .. layout) { layout = layout, backward = true, group_norm(4), silu() }
end

kernel "add_norm_int8" { dtype = "bf16", residual(), output "sum", rms_norm(), quantize "int8" }
kernel "wrapped" { function(x) return x % 3 + x // 2 end }
kernel "from_c" { dtype = "bf16", round_params = true, dtypes = { bias = "f32" }, bias(), c_function("act.c", "act") }
