"""Drop-in replacements for layers of timm, fairseq, xformers and ComfyUI, a module for each,
and layers for Hugging Face's `kernels`.

Importing this package imports no framework. Importing one of its modules imports PyTorch.
"""
