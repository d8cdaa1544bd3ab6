"""Drop-in layers for Hugging Face's `kernels`, timm, fairseq, xformers and ComfyUI, a module each.

Importing this package imports no framework. Importing one of its modules imports PyTorch.
"""
