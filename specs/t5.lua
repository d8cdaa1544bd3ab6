-- T5 rounds the normalized value to the weight's dtype before it multiplies.
kernel "t5_norm" {
  dtype = "bf16", channels = 1024, backward = true, shapes = { { 512, 1024 } },
  rms_norm { eps = 1e-6, affine = false }, round(), scale "gamma",
}

kernel "t5_add_norm" {
  dtype = "bf16", channels = 1024, backward = true, shapes = { { 512, 1024 } },
  dropout(0.1), round(), residual(), output "sum",
  rms_norm { eps = 1e-6, affine = false }, round(), scale "gamma",
}
