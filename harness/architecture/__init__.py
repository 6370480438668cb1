"""What a model is, stated once and without torch.

A family lists a model's layers. A layer is a mixer and a feed-forward, and each of those parts declares its weights,
its other multiply-adds, its cache and its activations. Parameters, FLOPs, memory, alignment, the split over ranks and
the names in a checkpoint are all sums over those declarations, so none of them can miss a new kind of layer.
"""
