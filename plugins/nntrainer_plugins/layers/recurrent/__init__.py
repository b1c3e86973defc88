"""Recurrent layers and their cells, over one driver."""
