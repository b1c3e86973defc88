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

# The kernel tests, on a copy of the package that Clang has compiled.
.PHONY: test-clang
test-clang: $(ENV)
	rm -rf build/clang
	CC=clang LDSHARED="clang -shared" \
	    $(PY) setup.py --quiet build --build-base build/clang --build-lib build/clang/lib
	$(PY) -m pytest tests/kernels -o pythonpath="build/clang/lib ."

# The kernel tests, and a training run, on emulated processors. It needs Debian's qemu-user,
# gcc-aarch64-linux-gnu and gcc-arm-linux-gnueabihf, and on its first run a Debian mirror.
MACHINES := arm64 armhf nehalem
EMULATED := $(CURDIR)/build/emulated
# The cases that each kernel test keeps, or "all".
CASES ?= 1
.PHONY: test-emulated $(MACHINES:%=test-emulated-%) $(MACHINES:%=emulated-%)

test-emulated: $(MACHINES:%=test-emulated-%)

$(MACHINES:%=test-emulated-%): test-emulated-%: emulated-%
	$(PY) -m pytest tests/emulated/test_*.py -k $*
	$(if $(filter arm%,$*),$(EMULATED)/$*/bin/python -m pytest tests/kernels -o pythonpath= \
	    -p tests.emulated.share --cases=$(CASES))

emulated-arm64: TRIPLET := aarch64-linux-gnu
emulated-arm64: QEMU := qemu-aarch64 -cpu cortex-a53
emulated-arm64: WHEELS := manylinux2014_aarch64
emulated-armhf: TRIPLET := arm-linux-gnueabihf
emulated-armhf: QEMU := qemu-arm -cpu cortex-a7
emulated-armhf: WHEELS := manylinux2014_armv7l

# NumPy and cffi come from Debian, since they have no wheels for 32-bit Arm.
$(EMULATED)/%/.unpacked: tests/emulated/unpack.sh | $(ENV)
	tests/emulated/unpack.sh $* $(@D)
	$(PY) -m pip install --quiet --upgrade --target $(@D)/site --only-binary=:all: \
	    --platform $(WHEELS) --python-version 3.13 --no-compile \
	    importlib-metadata pluggy pytest safetensors tabulate tqdm
	touch $@

# Each machine's `python` is a script that names itself as sys.executable, so that the processes
# which tests start are emulated too.
emulated-arm64 emulated-armhf: HERE = $(EMULATED)/$*
emulated-arm64 emulated-armhf: emulated-%: $(EMULATED)/%/.unpacked $(ENV)
	mkdir -p $(HERE)/bin $(HERE)/lib && find $(HERE)/lib -name '*.py' -delete
	CC=$(TRIPLET)-gcc LDSHARED="$(TRIPLET)-gcc -shared" \
	    CPPFLAGS="-I$(HERE)/root/usr/include/python3.13 -idirafter $(HERE)/root/usr/include" \
	    $(PY) setup.py --quiet egg_info --egg-base $(HERE)/lib \
	    build --build-base $(HERE) --build-lib $(HERE)/lib
	printf '%s\n' '#!/bin/sh' 'unset PYTHONDONTWRITEBYTECODE' \
	    'export PYTHONHOME=$(HERE)/root/usr PYTHONSAFEPATH=1' \
	    'export PYTHONPATH=$(HERE)/lib:$(HERE)/site:$(CURDIR)' \
	    'exec $(QEMU) -L $(HERE)/root -0 "$$0" $(HERE)/root/usr/bin/python3.13 "$$@"' \
	    >$(HERE)/bin/python
	chmod +x $(HERE)/bin/python

# An x86-64 processor with no AVX. It runs this environment's own Python and extension, whose
# portable kernels `make test` has tested already.
emulated-nehalem: HERE = $(EMULATED)/nehalem
emulated-nehalem: $(ENV)
	mkdir -p $(HERE)/bin
	cp $(VENV)/pyvenv.cfg $(HERE) && ln -sfn $(abspath $(VENV))/lib $(HERE)/lib
	printf '%s\n' '#!/bin/sh' 'export PYTHONPATH=$(CURDIR)' \
	    'exec qemu-x86_64 -cpu Nehalem -0 "$$0" $(abspath $(PY)) "$$@"' \
	    >$(HERE)/bin/python
	chmod +x $(HERE)/bin/python
