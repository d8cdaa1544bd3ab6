-- The RMS norm of Wan's video VAE is F.normalize over the channels, times their count's root.
local function root_of_channels(x) return x * sqrt(size "channel") end

kernel "wan_norm" {
  layout = "channels_first", backward = true, shapes = { { 1, 96, 4, 64, 64 } },
  l2_norm { clamp = true, affine = false }, root_of_channels, scale "gamma", silu(),
}
