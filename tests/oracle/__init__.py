"""What the product is checked against, and the means of watching it run.

The reference is float64 NumPy, written from NNTrainer's documented behaviour. It imports nothing
from the product:

    layers, losses   one entry for each type: its mathematics, and how to draw its properties
    images           the same for more convolutions, upsampling and preprocessing
    arithmetic       the same for the layers that shape, join or compute
    functions        the activations and other functions of one value
    tables           the same for the embedding
    training         how embeddings, shared weights, distribute and clipping are drawn
    optimizers       the updates and learning rates
    network          a whole graph, forward and backward
    generator        random graphs, and what to do with each

These drive the product:

    plugins          layers written as a third party would write them
    probes           watchers that record a run and poison its dead memory
    trial            one random graph, run under each planner and compared
    features         what a trial really exercised
    golden           the public recorded cases, and which of them can run

To cover a new layer type, add one `@kind` function to `layers`.
"""
