-- The spec of format1.pack and of the record in tuning/. Users hold files like those, so they are
-- never made again: a test that fails on them has found a break in compatibility. A new format gets
-- new files beside them.
kernel "twice" { function(x) return x * 2 end }
kernel "norm" { rms_norm() }
