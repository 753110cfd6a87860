"""3D convolution and pooling, lowered to what XLA does quickly on a CPU."""
