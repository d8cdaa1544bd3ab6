"""What ptxas makes of the CUDA kernels, and of their peers. Nothing here is a GPU's speed."""
