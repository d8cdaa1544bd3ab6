-- From logits to probabilities. Each request has its own temperature.
kernel "probabilities" {
  shapes = { { 256, 128256 } },
  scale { "inverse_temperature", axes = "sample" }, softmax(),
}
