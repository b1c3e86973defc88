"""The GStreamer element. Only the file in python/, which GStreamer loads, needs its bindings."""
