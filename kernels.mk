# Checks of the C kernels. The Makefile defines $(PY) and $(ENV).
.PHONY: sanitize

SANITIZED := build/sanitize
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all

# The kernel tests, on a copy of the package with its own extension. That copy also has the "wide"
# instruction set, so AVX-512's tile shapes are tested on any processor. Python is not built with
# AddressSanitizer, so the runtime is preloaded, and what Python never frees is not reported.
sanitize: $(ENV)
	rm -rf $(SANITIZED)
	NNTRAINER_CFLAGS="$(SANITIZERS) -O1 -g1 -fno-wrapv -DNNK_WIDE -Wall -Wextra -Wno-psabi" \
	    LDFLAGS="$(SANITIZERS)" \
	    $(PY) setup.py --quiet build --build-base $(SANITIZED) --build-lib $(SANITIZED)/lib
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so)" ASAN_OPTIONS=detect_leaks=0 \
	    UBSAN_OPTIONS=print_stacktrace=1 NNTRAINER_TEST_SANITIZED=1 \
	    $(PY) -m pytest tests/kernels --capture=sys -o pythonpath="$(SANITIZED)/lib ."
