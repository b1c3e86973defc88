"""Runners: each turns one kind of pretrained network into layers."""
