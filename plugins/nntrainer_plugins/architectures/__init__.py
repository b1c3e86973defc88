"""Families of networks that are built from a `config.json` and its weights."""
