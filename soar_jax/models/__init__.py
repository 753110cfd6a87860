"""Networks. Clips and feature maps are [B, T, H, W, C]; nothing here reads a file."""
