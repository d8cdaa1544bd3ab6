-- DeepSeek V3's matrix products take fp8, with a scale for each 128 channels of a token.
kernel "deepseek_add_norm_fp8" {
  dtype = "bf16", channels = 7168, shapes = { { 2048, 7168 } },
  residual(), output "stream", rms_norm { eps = 1e-6 }, quantize { "f8e4m3", block = 128 },
}
