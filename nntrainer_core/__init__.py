"""Neural-network training on the device where the data lives."""
