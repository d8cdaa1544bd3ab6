-- The resnet blocks of Stable Diffusion's UNet and VAE.
kernel "unet_block" {
  layout = "channels_first", backward = true, shapes = { { 2, 320, 64, 64 } },
  group_norm { groups = 32 }, silu(),
}

-- A block's second norm follows the time embedding. 320 channels make 10 a group.
kernel "unet_time_block" {
  dtype = "f16", layout = "channels_last", backward = true, shapes = { { 2, 64, 64, 320 } },
  bias { name = "time", axes = { "sample", "channel" } }, group_norm { groups = 32 }, silu(),
}

-- One sample and huge groups, whose positions are split over the threads.
kernel "vae_block" {
  dtype = "bf16", layout = "channels_last", shapes = { { 1, 512, 512, 128 } },
  group_norm { groups = 32, eps = 1e-6 }, silu(),
}
