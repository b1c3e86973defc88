"""Writes the C that joins nntrainer.h to Python, from the header, so that the two cannot disagree.

Each function `ml_x` of the header gets a body that calls `py_ml_x`, which cffi's embedding passes
to the Python function `ml_x`. There, `...` has become a list that ends in NULL.
"""

import re
from pathlib import Path

from cffi import FFI

HERE = Path(__file__).parent
MODULE = "nntrainer_capi._native"
SINGLE = "_with_single_param"

START = f"""
import sys
try:
    import nntrainer_capi.functions
except BaseException as error:
    text = f"{{type(error).__name__}}: {{error}}"
    sys.modules["{MODULE}"].lib.nnc_fail(0, text.encode(errors="replace"))
"""

_FUNCTION = re.compile(r"^int (ml_\w+)\(([^)]*)\)[^;]*;", re.MULTILINE)


def generate(folder: Path) -> None:
    header = (HERE / "nntrainer_capi/include/nntrainer.h").read_text()
    api = header[header.index("/* ---- Errors") : header.rindex("#ifdef __cplusplus")]
    ffi, bodies = FFI(), []
    ffi.cdef(_FUNCTION.sub("", api) + (HERE / "c/support.h").read_text())
    for name, parameters in _FUNCTION.findall(api):
        names = re.findall(r"(\w+)(?:,|$)", parameters)
        if name.endswith(SINGLE):
            body = f"return {name.removesuffix(SINGLE)}({', '.join(names)}, NULL);"
        else:
            listed = parameters.replace("...", "const char **properties")
            ffi.cdef(f'extern "Python" int py_{name}({listed});')
            body = f"FORWARD(py_{name}({', '.join(names)}))"
            if "..." in parameters:
                body = f"FORWARD_LIST({names[-1]}, py_{name}({', '.join(names)}, properties))"
        bodies.append(f"CFFI_DLLEXPORT int {name}({parameters}) {{ {body} }}\n")
    ffi.set_source(MODULE, '#include "nntrainer.h"\n#include "support.h"')
    ffi.embedding_init_code(START)
    folder.mkdir(parents=True, exist_ok=True)
    ffi.emit_c_code(str(folder / "binding.inc"))
    (folder / "functions.inc").write_text("".join(bodies))
