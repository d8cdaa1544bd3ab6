kernel "norm" { backward = true, residual(), output "sum", layer_norm() }
