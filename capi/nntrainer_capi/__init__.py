"""The Python side of libcapi-nntrainer.so. It has no API for Python: see nntrainer.h."""
