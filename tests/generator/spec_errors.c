// Each diagnostic of the spec language: its line and its cause.
#include "spec_support.h"

#define WRONG(name, text, line, cause) REFUSES(spec_errors, name, text, line, cause)

Test(spec_errors, quotes_the_line_with_a_caret) {
  cr_assert_str_eq(spec_failure(KERNEL("  bias(),\tlayernorm(),")),
                   "s.lua:2: unknown name 'layernorm'; did you mean 'layer_norm'?\n"
                   "    2 |   bias(), layernorm(),\n"
                   "      |           ^");
}

Test(spec_errors, counts_every_kind_of_line_end) {
  cr_expect(
      strstr(spec_failure("\r\n\r\noops()\r\n"), "s.lua:3: unknown name 'oops'\n    3 | oops()\n"));
  cr_expect(strstr(spec_failure("\r\roops()\r"), "s.lua:3: unknown name 'oops'\n    3 | oops()\n"));
}

// ---- Files and syntax

Test(spec_errors, utf16) {
  const char *wanted = "s.lua:1: the file is UTF-16; save it as UTF-8";
  cr_expect_str_eq(spec_failure_of_bytes("\xff\xfek\0e\0", 6), wanted);
  cr_expect_str_eq(spec_failure_of_bytes("\xfe\xff\0k\0e", 6), wanted);
  cr_expect_str_eq(spec_failure_of_bytes("k\0e\0", 4), wanted);
}

WRONG(empty, "", 1, "the spec defines no kernel")
WRONG(bytecode, "\x1bLuaT", 1, "the file is Lua bytecode")
WRONG(bytecode_after_a_mark, "\xef\xbb\xbf\x1bLuaT", 1, "attempt to load a binary chunk")
WRONG(unclosed, "kernel 'k' {\nrelu,\n", 3, "near <eof>")
WRONG(missing_comma, KERNEL("dtype = 'f16'\nrelu()"), 3, "near 'relu'; is a comma missing?")
WRONG(curly_quotes, KERNEL("dtype = “f16”"), 2, "retype curly quotes")
WRONG(c_comment, "\n// no", 2, "a comment starts with --")
WRONG(c_block_comment, "\n/* no */", 2, "a comment starts with --")
WRONG(python_comment, "\n# no", 2, "a comment starts with --")
WRONG(python_power, STEP("return x ** 2"), 3, "a power as x ^ 2")
WRONG(python_list, KERNEL("shapes = [1, 2]"), 2, "a list goes in braces")
WRONG(python_keywords, KERNEL("rms_norm(eps = 1)"), 2, "named options go in braces")
WRONG(python_true, KERNEL("backward = True"), 2, "did you mean 'true'?")
WRONG(c_not_equal, "\nif 1 != 2 then end", 2, "Lua writes != as ~=")
WRONG(own_error, "\nerror('too narrow')", 2, "too narrow")
WRONG(own_error_without_text, "\nerror {}", 2, "error() was called")

// ---- Kernels and settings

WRONG(no_name, "\nkernel { relu }", 2, "a kernel needs a name")
WRONG(no_body, "kernel 'a' {}\nkernel 'b'\nkernel 'c' {}", 2, "kernel 'b' has no body")
WRONG(body_is_a_step, "\nkernel('k', relu)", 2, "needs a table of settings and steps, not a step")
WRONG(body_without_braces, "\nkernel('k', relu, gelu)", 2, "steps go in braces")
WRONG(two_bodies, "local k = kernel 'k'\nk {}\nk {}", 3, "kernel 'k' is already defined on line 1")
WRONG(two_kernels, "\nkernel 'k' {}\nkernel 'k' {}", 3, "kernel 'k' is already defined on line 2")
WRONG(nested_kernel, STEP("kernel 'inner' {}"), 3, "cannot be defined inside a step")
WRONG(setting_outside, "\ndtype = 'f16'\nkernel 'k' {}", 2, "'dtype' has no effect here")
WRONG(misspelt_setting, KERNEL("relu,\nchanels = 8"), 3,
      "unknown setting 'chanels'; did you mean 'channels'?")
WRONG(foreign_setting, KERNEL("eps = 1"), 2,
      "unknown setting 'eps'; use one of backward, channels,")
WRONG(odd_key, "\nkernel 'k' { [true] = 1 }", 2, "keys must be numbers or strings, not true")
WRONG(misspelt_dtype, KERNEL("dtype = 'bf61'"), 2, "unknown dtype 'bf61'; did you mean 'bf16'?")
WRONG(unquoted_dtype, KERNEL("dtype = bf16"), 2, "write it in quotes, as \"bf16\"")
WRONG(numeric_dtype, KERNEL("dtype = 16"), 2, "'dtype' must be a string, not 16")
WRONG(double_dtype, KERNEL("dtype = 'double'"), 2,
      "dtype cannot be 'double'; use one of f32, f16, bf16")
WRONG(fp8_output, KERNEL("out_dtype = 'f8e4m3'"), 2, "out_dtype cannot be 'f8e4m3'")
WRONG(layout, KERNEL("layout = 'rows'"), 2, "use one of channels_last, channels_first")
WRONG(quoted_flag, KERNEL("backward = 'false'"), 2, "'backward' must be true or false, not 'false'")
WRONG(zero_channels, KERNEL("channels = 0"), 2, "'channels' must be a whole number from 1")
WRONG(fractional_channels, KERNEL("channels = 7.5"), 2, "not 7.5")
WRONG(shape_as_text, KERNEL("shapes = '4x8'"), 2, "'shapes' must be a list, not '4x8'")
WRONG(shape_with_a_gap, KERNEL("shapes = { { 4, nil, 8 } }"), 2, "must be a plain list")
WRONG(empty_shape, KERNEL("shapes = { {} }"), 2, "must have 1 to 8 dimensions")
WRONG(negative_extent, KERNEL("shapes = { -1, 8 }"), 2, "from 0 to 2^40, not -1")
WRONG(shape_of_another_width, KERNEL("channels = 8,\nshapes = { 4, 9 }"), 3,
      "shape 4x9 has 9 channels in channels_last, but channels = 8")
WRONG(groups_and_channels, KERNEL("channels = 10,\ngroup_norm(3)"), 3,
      "3 groups do not divide 10 channels")
WRONG(groups_and_shape, KERNEL("group_norm(3),\nshapes = { 2, 10 }"), 3,
      "3 groups do not divide the 10 channels of shape 2x10")

// ---- Steps and options

WRONG(misspelt_step, KERNEL("rms_nrom()"), 2, "unknown name 'rms_nrom'; did you mean 'rms_norm'?")
WRONG(torch_step, KERNEL("GELU()"), 2, "did you mean 'gelu'?")
WRONG(quoted_step, "\nkernel 'k' { 'relu' }", 2, "write a step's name without quotes")
WRONG(nil_step, "\nkernel 'k' { bias, nil, relu }", 2, "step 2 of kernel k is nil")
WRONG(false_step, "\nkernel 'k' { false }", 2, "must be a step or a function, not false")
WRONG(comma_before_options, "\nkernel 'k' { rms_norm, { eps = 1 } }", 2,
      "a comma before a step's options")
WRONG(assigned_option, "\nrms_norm.eps = 1", 2, "cannot set 'eps' on 'rms_norm'")
WRONG(misspelt_option, KERNEL("rms_norm { epsilon = 1 }"), 2,
      "unknown option 'epsilon'; did you mean 'eps'?")
WRONG(foreign_option, KERNEL("dropout { rate = 1 }"), 2,
      "unknown option 'rate'; dropout takes name, p")
WRONG(unnamed_option, KERNEL("layer_norm(768)"), 2, "name the options")
WRONG(needless_option, KERNEL("gelu { approximate = 'tanh' }"), 2, "'gelu' takes no options")
WRONG(nil_option, KERNEL("gate(silu, nil)"), 2, "'gate' was given nil")
WRONG(missing_option, KERNEL("bias,\ngroup_norm"), 3, "'group_norm' needs groups = ...")
WRONG(bare_unknown_name, KERNEL("rellu,\n\nbias"), 2, "unknown name 'rellu'")
WRONG(negative_eps, KERNEL("rms_norm { eps = -1 }"), 2,
      "'eps' must be a finite number, 0 or more, not -1")
WRONG(affine, KERNEL("rms_norm { affine = 1 }"), 2, "'affine' must be true, false or \"scale\"")
WRONG(zero_centered, KERNEL("rms_norm { affine = false, zero_centered = true }"), 2,
      "needs a gamma")
WRONG(p_above_one, KERNEL("dropout(10)"), 2, "'p' must be a number from 0 to 1, not 10")
WRONG(p_below_zero, KERNEL("drop_path(-0.1)"), 2, "'p' must be a number from 0 to 1, not -0.1")
WRONG(p_is_nan, KERNEL("dropout(0 / 0)"), 2, "'p' must be a number from 0 to 1")
WRONG(quoted_number, KERNEL("leaky_relu '0.1'"), 2, "'slope' must be a number, not '0.1'")
WRONG(two_norms, KERNEL("rms_norm(),\nlayer_norm()"), 3,
      "'layer_norm' follows rms_norm, and neither has a name; give one of them one")
WRONG(two_norms_of_one_name, KERNEL("rms_norm { name = 'a' },\nbatch_norm { name = 'a' }"), 3,
      "'batch_norm' follows rms_norm, and both are named 'a'")
WRONG(name_of_a_norms_tensor, KERNEL("scale 'a_gamma',\nrms_norm { name = 'a' }"), 3,
      "two tensors or scalars are named 'a_gamma'")
WRONG(gradient_of_quantize, KERNEL("backward = true,\nquantize 'int8'"), 3,
      "'quantize' has no gradient")
WRONG(after_quantize, KERNEL("quantize 'int8',\nrelu()"), 3, "quantize must be the last step")
WRONG(arithmetic_after_quantize, KERNEL("relu(),\nfunction(x) return x + quantize(x) end"), 3,
      "its result must be returned as it is")
WRONG(dtype_of_quantize, KERNEL("out_dtype = 'f16',\nquantize()"), 3, "remove out_dtype")
WRONG(c_file, KERNEL("c_function()"), 2, "'file' must be a string, not nil")
WRONG(missing_c_file, KERNEL("c_function('absent.c', 'f')"), 2, "absent.c: No such file")

// ---- Reductions and pairs

WRONG(groups_of_two_steps, KERNEL("group_norm(2),\nsoftmax { groups = 4 }"), 3,
      "'softmax' has 4 groups, but the kernel has 2; all must agree")
WRONG(groups_of_the_setting, KERNEL("groups = 3,\nrope { groups = 2 }"), 3,
      "'rope' has 2 groups, but the kernel has 3")
WRONG(groups_setting_and_channels, KERNEL("groups = 3, channels = 10"), 1, "3 groups")
WRONG(reduction_over_members, STEP("return x - reduce_max(x, 'member')"), 3, "has no groups")
WRONG(reduction_over_nothing, STEP("return x - reduce_sum(x, {})"), 3, "'reduce_sum' needs an axis")
WRONG(reduction_as_a_step, KERNEL("reduce_sum 'position'"), 2,
      "takes a traced value, not 'position'")
WRONG(index_of_two_axes, STEP("return x * index('sample', 'position')"), 3, "takes one axis")
WRONG(glu_not_first, KERNEL("bias(),\nglu()"), 3, "'glu' must be the first step")
WRONG(glu_of_another_value, STEP("return 1 + glu(x * 2)"), 3, "be given x as it is")
WRONG(glu_of_an_odd_width, KERNEL("shapes = { 2, 7 }, glu()"), 1, "an even number of channels")
WRONG(glu_and_channels, KERNEL("channels = 8, glu(),\nshapes = { 2, 8 }"), 3,
      "shape 2x8 has 4 channels in each half")
WRONG(odd_dim, KERNEL("rope { dim = 5 }"), 2, "'dim' must be an even number from 2")
WRONG(dim_beyond_a_head, KERNEL("channels = 24, rope { groups = 2, dim = 16 }"), 1,
      "cannot have 12 channels in a group: its dim needs at least 16")
WRONG(odd_head, KERNEL("shapes = { 3, 14 }, swap { groups = 2 }"), 1,
      "cannot have 7 channels in a group: its pairs need a multiple of 2")
WRONG(pairing, KERNEL("swap 'thirds'"), 2, "use one of halves, pairs")
WRONG(two_ropes, KERNEL("rope(),\nrope()"), 3, "may have only one")
WRONG(rope_in_channels_first, KERNEL("layout = 'nchw', rope()"), 1,
      "'rope' needs the layout channels_last")
WRONG(ids_of_floats, KERNEL("dtypes = { position_ids = 'f32' }, rope { indexed = true }"), 2,
      "use one of i32, i64")

// ---- quantize's options

WRONG(gradient_of_blocks, KERNEL("backward = true,\nquantize 'nvfp4'"), 3,
      "'quantize' has no gradient")
WRONG(gradient_of_a_static_scale, KERNEL("backward = true,\nquantize { static = true }"), 3,
      "'quantize' has no gradient")
WRONG(block_of_no_power, KERNEL("quantize { block = 48 }"), 2, "16, 32, 64, 128 or 256, not 48")
WRONG(block_too_small, KERNEL("quantize { block = 8 }"), 2, "16, 32, 64, 128 or 256, not 8")
WRONG(block_too_large, KERNEL("quantize { block = 512 }"), 2, "16, 32, 64, 128 or 256, not 512")
WRONG(block_of_a_format, KERNEL("quantize { 'mxfp4', block = 16 }"), 2,
      "mxfp4 has blocks of 32, not 16")
WRONG(block_and_channels, KERNEL("channels = 48, quantize 'mxfp8'"), 1,
      "cannot have 48 channels: its blocks need a multiple of 32")
WRONG(block_and_groups, KERNEL("shapes = { 2, 96 }, groups = 4, quantize 'nvfp4'"), 1,
      "cannot have 24 channels in a group: its blocks need a multiple of 16")
WRONG(blocks_in_channels_first, KERNEL("layout = 'nchw', quantize { block = 32 }"), 1,
      "'quantize' in blocks needs the layout channels_last")
WRONG(static_format, KERNEL("quantize { 'mxfp8', static = true }"), 2,
      "'static' is for int8, f8e4m3 and f8e5m2, not mxfp8")
WRONG(static_block, KERNEL("quantize { static = true, block = 32 }"), 2, "it has no 'block'")
WRONG(static_rule, KERNEL("quantize { static = true, rule = 'rceil' }"), 2, "it has no 'rule'")
WRONG(static_layout, KERNEL("quantize { static = true, scale_layout = 'rows' }"), 2,
      "it has no 'scale_layout'")
WRONG(rule_of_nvfp4, KERNEL("quantize { 'nvfp4', rule = 'rceil' }"), 2,
      "nvfp4 cannot follow the rule 'rceil'")
WRONG(rule_of_f32_scales, KERNEL("quantize { block = 32, rule = 'floor' }"), 2,
      "int8 cannot follow the rule 'floor'")
WRONG(misspelt_layout, KERNEL("quantize { 'mxfp8', scale_layout = 'swizled' }"), 2,
      "did you mean 'swizzled'?")
WRONG(layout_without_blocks, KERNEL("quantize { scale_layout = 'columns' }"), 2,
      "is for the scales of blocks")

// ---- Tensors and names

WRONG(two_tensors, KERNEL("bias(),\nbias()"), 3, "two tensors or scalars are named 'bias'")
WRONG(tensor_and_scalar, KERNEL("scale 'eps',\nrms_norm()"), 3,
      "two tensors or scalars are named 'eps'")
WRONG(two_forms_of_a_tensor, STEP("return input('a', 'channel') * input('a', 'sample')"), 3,
      "named 'a'")
WRONG(reserved_name, KERNEL("output 'mean'"), 2, "'mean' is reserved")
WRONG(gradient_name, KERNEL("bias 'grad_b'"), 2, "'grad_b' is reserved")
WRONG(misspelt_axis, STEP("return x * input('a', 'chanel')"), 3,
      "unknown axis 'chanel'; did you mean 'channel'?")
WRONG(input_option, STEP("return x * input('a', { dtpye = 'f32' })"), 3, "did you mean 'dtype'?")
WRONG(member_without_groups, "\nkernel 'k' { scale { axes = 'member' } }", 2,
      "has no groups; set groups = ...")
WRONG(input_outside, "\nlocal a = input 'a'", 2, "'input' can only be used inside a step")

Test(spec_errors, only_identifiers_are_names) {
  static const char *const uses[][2] = {{"kernel(", ") {}"},
                                        {"kernel 'k' { bias(", ") }"},
                                        {"kernel 'k' { output(", ") }"},
                                        {"kernel 'k' { modulate { name = ", " } }"},
                                        {"kernel 'k' { dropout { name = ", " } }"},
                                        {"kernel 'k' { function() return input(", ") end }"},
                                        {"kernel 'k' { function() return scalar(", ") end }"},
                                        {"kernel 'k' { c_function('f.c', ", ") }"}};
  static const char *const names[] = {"''",      "'a-b'",  "'a b'",         "'1a'",
                                      "'_a'",    "'../a'", "'a\"'",         "'a\\n'",
                                      "'a\\0b'", "'é'",    "('a'):rep(64)", "7"};
  for (size_t use = 0; use < sizeof uses / sizeof *uses; use++)
    for (size_t name = 0; name < sizeof names / sizeof *names; name++)
      spec_expect_refusal(spec_repeated(uses[use][0], names[name], 1, uses[use][1]), 1,
                          "is not a valid");
}

// ---- Traced values

WRONG(comparison, STEP("return x > 0 and x or 0"), 3, "use gt, lt, ge, le, eq or ne with where")
WRONG(equality, STEP("return x == -x"), 3, "Lua cannot compare traced values")
WRONG(no_result, STEP("relu(x)"), 2, "step 1 must return a traced value, not nil")
WRONG(method, STEP("return x:abs()"), 3, "has no field 'abs'")
WRONG(step_as_value, STEP("return x + bias"), 3, "a step is not a value")
WRONG(nil_as_value, STEP("return x * nil"), 3, "expected a number or a traced value, not nil")
WRONG(too_few_values, STEP("return where(gt(x, 0), x)"), 3, "'where' takes 3 values, not 2")
WRONG(too_many_values, STEP("return where(gt(x, 0, 1), x, 0)"), 3, "'gt' takes 2 values, not 3")
WRONG(foreign_value,
      "local s\nkernel 'a' { function(x) s = x return x end }\nkernel 'b' { function(x) return x + "
      "s end }",
      3, "belongs to another kernel")

// ---- The dtypes of single inputs

WRONG(dtypes_as_text, KERNEL("dtypes = 'f16'"), 2, "'dtypes' must be a table")
WRONG(dtypes_as_list, KERNEL("dtypes = { 'f16' }"), 2, "name")
WRONG(dtypes_of_x, KERNEL("dtypes = { x = 'f16' }"), 2, "'x' is reserved")
WRONG(dtypes_unknown, KERNEL("dtypes = { bias = 'f64' }, bias"), 2, "f64")
WRONG(dtypes_of_nothing, KERNEL("dtypes = { gama = 'f16' }, rms_norm"), 2, "'gama', which is no")
WRONG(dtypes_of_an_output, KERNEL("dtypes = { s = 'f16' }, output 's'"), 2,
      "'s', which is no input")

// ---- Habits from other libraries

REFUSES(spec_errors, another_name_for_a_step, KERNEL("swish()"), 2, "'swish'; use silu")
REFUSES(spec_errors, a_reduction_in_a_step, STEP("return x / mean(x)"), 3,
        "'mean'; use reduce_mean")
REFUSES(spec_errors, a_tensor_as_a_global, STEP("return x * gamma"), 3, "input(\"gamma\"")
REFUSES(spec_errors, a_constant_for_a_tensor, KERNEL("scale(0.5)"), 2,
        "a constant goes in a function")
REFUSES(spec_errors, nested_steps, KERNEL("silu(rms_norm())"), 2, "as in rms_norm(), silu()")
REFUSES(spec_errors, arithmetic_on_a_step, KERNEL("rms_norm() + 1"), 2, "a step is not a value")
REFUSES(spec_errors, a_shape_as_text, KERNEL("shapes = { '4x8' }"), 2, "as in { 512, 768 }")
REFUSES(spec_errors, a_forgotten_return, STEP("x = x * 2"), 2, "is a return missing?")
