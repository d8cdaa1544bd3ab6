kernel "vit_norm" {
  channels = 768, backward = true, shapes = { { 16, 197, 768 } },
  layer_norm { eps = 1e-6 },
}

-- With LayerScale and stochastic depth, as in DeiT III and DINOv2.
kernel "vit_add_norm" {
  channels = 768, backward = true, shapes = { { 8, 197, 768 } },
  scale "layer_scale", drop_path(0.1), residual(), output "sum", layer_norm { eps = 1e-6 },
}
