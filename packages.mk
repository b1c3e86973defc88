# The packages, built into $(DIST). The wheel and the Debian package start from the sdist, so
# nothing that merely lies about in the checkout gets into them.
.PHONY: sdist wheel deb test-packages

DIST ?= dist
STAGE ?= build/packages
PACKAGE_TOOLS ?= $(VENV)-packages
RELEASE := nntrainer_core-$(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
SDIST := $(DIST)/$(RELEASE).tar.gz
# auditwheel looks for patchelf on the PATH.
WITH_TOOLS := PATH="$(abspath $(PACKAGE_TOOLS))/bin:$$PATH"

$(PACKAGE_TOOLS)/.installed:
	test -x $(PACKAGE_TOOLS)/bin/python || $(PYTHON) -m venv $(PACKAGE_TOOLS)
	$(PACKAGE_TOOLS)/bin/python -m pip install --quiet \
		abi3audit 'auditwheel>=6.4' build 'cibuildwheel>=3.1' patchelf
	touch $@

# setuptools would add whatever an earlier build has listed in SOURCES.txt.
sdist: $(PACKAGE_TOOLS)/.installed
	rm -f nntrainer_core.egg-info/SOURCES.txt
	$(WITH_TOOLS) python -m build --sdist --outdir $(DIST) .

# auditwheel gives the wheel the oldest manylinux tag that its symbols allow.
wheel: sdist
	rm -rf "$(STAGE)/wheel" && mkdir -p "$(STAGE)/wheel"
	tar -xf $(SDIST) -C $(STAGE)/wheel
	$(WITH_TOOLS) python -m build --wheel --outdir $(STAGE)/wheel $(STAGE)/wheel/$(RELEASE)
	$(WITH_TOOLS) abi3audit --strict $(STAGE)/wheel/*.whl
	$(WITH_TOOLS) auditwheel repair --wheel-dir $(DIST) $(STAGE)/wheel/*.whl

deb: sdist
	rm -rf "$(STAGE)/deb" && mkdir -p "$(STAGE)/deb"
	tar -xf $(SDIST) -C $(STAGE)/deb
	cd $(STAGE)/deb/$(RELEASE) && dpkg-buildpackage --build=binary --no-sign
	cp $(STAGE)/deb/*.deb $(DIST)

# The product as it is delivered. It builds packages and environments, and needs a package index.
test-packages: $(ENV) $(PACKAGE_TOOLS)/.installed
	PACKAGE_TOOLS=$(PACKAGE_TOOLS) $(PY) -m pytest tests/packages/test_*.py
