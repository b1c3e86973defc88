"""PyTorch's data sets work as they are."""

import torch
from torch.utils import data

from tests.support import same_weights, small_classifier, small_data

X, Y = small_data(10)
TENSORS = data.TensorDataset(torch.from_numpy(X), torch.from_numpy(Y))


class Stream(data.IterableDataset):
    def __len__(self):
        return len(TENSORS)

    def __iter__(self):
        return iter(TENSORS)


def test_they_train_as_their_arrays_do():
    for samples, shuffled in [
        (TENSORS, True),
        (data.Subset(TENSORS, range(10)), True),
        (data.DataLoader(TENSORS, batch_size=3), False),
        (Stream(), False),
    ]:
        a, b = small_classifier(), small_classifier()
        a.fit(samples, epochs=2)
        b.fit(X, Y, epochs=2, shuffle=shuffled)
        assert same_weights(a, b)
        assert (a.predict(samples) == b.predict(X)).all()
