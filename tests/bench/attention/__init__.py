"""The cells of the GPU attention benchmark."""
