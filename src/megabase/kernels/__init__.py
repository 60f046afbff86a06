"""The hot loops. Each has a plain PyTorch reference and faster versions beside it."""
