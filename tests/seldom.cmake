# The tests that `./dev test` runs only with NORMFORGE_TEST_FULL=1, as Criterion's patterns. Those of
# a suite are the CTest test SUITE_full, with the label `full`.

# Every kernel test runs on avx2 or neon. avx512 compiles nearly the same source, and scalar differs
# in its number of lanes, so those two take the tests of what a target defines for itself.
set(of_lanes "pairs/*" "blocks/@(scales_in_f32|nvfp4)" "softmax/of_extreme_rows" "cases/tail_lanes"
    "dropout/masks_at_ragged_widths" "rounding/@(quantize|to_16_bits*)" "functions/activations")
list(JOIN of_lanes "|" of_lanes)

# CUDA takes all but these. They try variants of a graph, which no target changes, or options that
# the property test draws.
set(of_graphs "gradients/@(every_mix*|absent*|zero_centered|without_affine|tensors_named*|two_biases)"
    "gradients/@(backward_prefers*|unwanted*)" "functions/imported_from_c" "dropout/p_at_its_ends"
    "rounding/@(t5|gemma)" "cases/wide_rows" "invariance/@(block_schedules|*needs_consent)")
list(JOIN of_graphs "|" of_graphs)

set(kernels_seldom "!(${of_lanes}|targets/*)_avx512"
    "!(${of_lanes}|accuracy/@(ordinary_data|groups_of_every_scale*))_scalar" "@(${of_graphs})_cuda")

# Each compiler and each header keeps one of its pairings.
set(cli_seldom "library/@(clang_scalar|clang_avx2|gcc_avx512)")

# It compiles every candidate of a very large kernel.
set(tune_seldom "tuner/cuda_candidates_that_spill*")
