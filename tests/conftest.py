import gc
import os

# The workers fill the cores already, and the idle threads of NumPy's BLAS would spin against them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Files are handed to the workers in order, so the slow ones go first and none is left for the end.
SLOWEST = ["test_installed_plugins.py", "test_random_graphs.py", "test_docs.py"]


def pytest_collection_modifyitems(items):
    rank = {name: i for i, name in enumerate(SLOWEST)}
    items.sort(key=lambda item: rank.get(item.path.name, len(SLOWEST)))


def pytest_collection_finish():
    """The collected tests live to the end, so no garbage collection need walk them."""
    gc.freeze()
