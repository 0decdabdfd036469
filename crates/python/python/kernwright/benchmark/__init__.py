"""Times Kernwright beside PyTorch on one CUDA GPU: `python -m kernwright.benchmark --help`."""
