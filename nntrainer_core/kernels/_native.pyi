# cffi makes the attributes of both objects at run time, from c/kernels.h.
from typing import Any

ffi: Any
lib: Any
