kernel "add_norm" { residual(), rms_norm() }
