"""GPU jobs as torch.profiler would record them. No GPU ran them: a kernel's time follows from its FLOPs and bytes."""
