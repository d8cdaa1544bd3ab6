-- The first layer of wav2vec2's feature encoder: a group for each channel, over all of the audio.
kernel "wav2vec2_features" {
  dtype = "f16", param_dtype = "f32", layout = "channels_first", channels = 512, backward = true,
  shapes = { { 2, 512, 31999 } },
  group_norm { groups = 512 }, gelu(),
}
