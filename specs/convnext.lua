-- ConvNeXt's LayerNorm over the channels of NCHW, with no permute on either side.
kernel "convnext_norm" {
  layout = "channels_first", backward = true, shapes = { { 16, 96, 56, 56 } },
  layer_norm { eps = 1e-6 },
}

kernel "convnext_block_end" {
  layout = "channels_first", backward = true, shapes = { { 4, 96, 56, 56 } },
  scale "layer_scale", drop_path(0.1), residual(),
}

-- The middle of ConvNeXt V2's MLP.
kernel "convnext_grn" {
  layout = "channels_last", backward = true, shapes = { { 16, 28, 28, 768 } },
  gelu(), global_response_norm(),
}
