"""Turns ATen operations into a kernel, knowing no model, class or pattern.

tape       records the operations that some code runs on fake tensors
table      says what each operation computes, as terms over dimensions
walk       puts those together, from a region's outputs back to its inputs
layout     shares the dimensions among a kernel's four axes
spec       writes the terms as the text of a spec
region     is the result: a kernel, and the views that fit tensors to it
"""
