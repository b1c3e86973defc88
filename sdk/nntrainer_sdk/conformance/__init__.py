"""The checks that a plugin keeps its promises. They drive it through real models."""
