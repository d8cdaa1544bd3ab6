kernel "norm" { rms_norm {}, shapes = { { 1, 288 } } }
