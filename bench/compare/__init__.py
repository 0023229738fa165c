"""tiletune against PyTorch eager, torch.compile and the streaming floor."""
