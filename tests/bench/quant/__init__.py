"""The cells of gpu_quant.py."""
