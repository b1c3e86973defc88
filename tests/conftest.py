# Files are handed to the workers in order, so the slow ones go first and none is left for the end.
SLOWEST = ["test_installed_plugins.py", "test_random_graphs.py", "test_docs.py"]


def pytest_collection_modifyitems(items):
    rank = {name: i for i, name in enumerate(SLOWEST)}
    items.sort(key=lambda item: rank.get(item.path.name, len(SLOWEST)))
