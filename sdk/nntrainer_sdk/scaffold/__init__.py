"""The project that `nntrainer new` writes: its names, and its files from `templates/`."""
