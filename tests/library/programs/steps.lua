-- A kernel for each kind of argument: a state, a table, a doubled input, and packed outputs.
kernel "batch" { batch_norm { eps = 0, momentum = 0.5 } }
kernel "rope" { rope { groups = 2, dim = 2, indexed = true } }
kernel "glu" { backward = true, glu(relu) }
kernel "fp4" { quantize { "nvfp4", scale_layout = "swizzled" } }
