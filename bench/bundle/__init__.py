"""What the GPU bundle runs. docs/cuda.md describes it."""
