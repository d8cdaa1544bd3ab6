"""Reads a norm's forward through the translator, and runs the kernel that comes of it.

stand_in     is a copy of a module that its forward can be run on without harm
trace        runs that on fake tensors, for one kind of call
plain        recognises a plain norm among the terms, which keeps the spec that packs know
program      is a kernel's call, with the views around it and any updates of buffers
reading      makes a program from a trace, and says which calls it holds for
examine      decides with no call at hand whether a module is a norm, and checks its numbers
reader       keeps the readings and the plans that equal modules share
assumptions  says whether a module is still as it was when it was read
runner       is what a patched module calls

Tracing needs parts of PyTorch that are slow to import, so `runner` imports it when it is needed.
"""
