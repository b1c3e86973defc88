# The library makes this module as it starts, so it exists only in a program that has loaded it.
from typing import Any

ffi: Any
lib: Any
