-- BatchNorm in training, with what follows it in two convolutional networks.
kernel "efficientnet_norm" {
  layout = "channels_last", backward = true, shapes = { { 32, 56, 56, 144 } },
  batch_norm(), silu(),
}

kernel "resnet_block_end" {
  layout = "channels_first", backward = true, shapes = { { 32, 256, 28, 28 } },
  batch_norm(), residual(), relu(),
}
