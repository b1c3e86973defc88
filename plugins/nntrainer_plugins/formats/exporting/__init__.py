"""What the formats that write inference models share.

Each layer's `export` is traced into operations that belong to no format and have no layout. Scales
and shifts are folded there, and a format then lowers each operation to its own operators.
"""
