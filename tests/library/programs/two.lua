-- Its kernel has the same name as one.lua's.
kernel "norm" { dtype = "bf16", param_dtype = "f32", out_dtype = "f32", rms_norm(), gelu() }
