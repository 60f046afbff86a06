PYTHON ?= python3
BIN := .venv/bin
# Where there is no .venv, as on a GPU node with its own PyTorch, gpu-check uses $(PYTHON).
GPU_PYTHON ?= $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON))
export MEGABASE_DATA ?= ../shared/data

.PHONY: install demo docs docs-pictures test coverage test-oldest test-oldest-triton lint validate validate-quick gpu-check dist-check

install: .venv/installed

# Where there is a card, XGBoost's CUDA build replaces the small one. One card needs no NCCL.
XGBOOST_FOR_CUDA = $(BIN)/python -m pip uninstall --quiet --yes xgboost xgboost-cpu && \
	$(BIN)/python -m pip install --quiet --no-deps \
		xgboost==$$(sed -n 's/^xgboost-cpu==\([0-9.]*\).*/\1/p' requirements.txt)

# Bytecode is compiled on all cores, where pip takes one. Some libraries ship files that fail to.
.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --requirement requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	$(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),$(XGBOOST_FOR_CUDA))
	$(BIN)/python -m compileall -qq -j 0 -x '/(tests|include)/' src .venv/lib || true
	touch $@

demo: install
	$(BIN)/megabase demo -o demo

# A broken link, a missing anchor or a page outside the navigation fails the build.
docs: install
	$(BIN)/python -m sphinx --quiet --fresh-env --fail-on-warning docs build/site
	@echo "The manual: build/site/index.html"

docs-pictures: install
	$(BIN)/megabase demo -o build/demo --figure-format png --overwrite --quiet
	$(BIN)/python scripts/site/pictures.py build/demo

# Two processes share the cores, so their idle threads must sleep. A run sets its own threads.
PYTEST_IN_PARALLEL := OMP_WAIT_POLICY=passive OPENBLAS_THREAD_TIMEOUT=4 OMP_NUM_THREADS=1 \
	$(BIN)/pytest --quiet --numprocesses 2 --dist loadfile

test: install
	$(PYTEST_IN_PARALLEL)

coverage: install
	$(PYTEST_IN_PARALLEL) --cov

# The lower bounds of pyproject.toml, in an environment that borrows all else from .venv.
.oldest/installed: .venv/installed
	$(BIN)/python -m venv --clear --without-pip .oldest
	$(BIN)/python -c 'import site; print(site.getsitepackages()[0])' \
		> "$$(echo .oldest/lib/*/site-packages)/borrowed.pth"
	$(BIN)/python scripts/oldest_pins.py > .oldest/pins.txt
	.oldest/bin/python -m pip install --quiet --no-compile --no-warn-conflicts --requirement .oldest/pins.txt
	touch $@

# Between them, these use every library. Old ones warn about each other, which is no failure.
OLDEST_TESTS := tests/io tests/expression tests/runtime tests/qtl/test_cis.py \
	tests/cli/test_command.py tests/cli/test_installing.py tests/predict/test_applying.py::test_the_files \
	tests/cli/test_scaling.py::test_a_running_cluster_by_its_scheduler_file

test-oldest: .oldest/installed
	PYTHONPATH=$(CURDIR)/src NUMBA_CACHE_DIR=$(CURDIR)/.oldest/numba OMP_WAIT_POLICY=passive \
		.oldest/bin/python -m pytest --quiet -W ignore::DeprecationWarning $(OLDEST_TESTS)

# PyTorch 2.11's Triton. Its interpreter does not work with NumPy 2.4, so it only compiles.
.oldest-triton/installed: | .venv/installed
	$(BIN)/python -m pip install --quiet --no-compile --no-deps --upgrade \
		--target $(@D)/site-packages triton==3.6.0
	touch $@

test-oldest-triton: .oldest-triton/installed
	PYTHONPATH=$(CURDIR)/.oldest-triton/site-packages $(BIN)/pytest --quiet tests/gpu_path -k compiles

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# MEGABASE_PEERS names peers that are installed elsewhere.
validate: install $(if $(MEGABASE_PEERS),,.peers/tensorqtl .peers/netzoopy)
	$(BIN)/pytest validation --quiet --capture no

validate-quick: install
	$(PYTEST_IN_PARALLEL) validation -m "not slow"

gpu-check:
	PYTHONPATH=$(CURDIR)/src$(if $(PYTHONPATH),:$(PYTHONPATH)) $(GPU_PYTHON) -m gpu_check \
		$(if $(MINUTES),--minutes $(MINUTES)) $(if $(SEED),--seed $(SEED))

dist-check:
	PYTHON=$(PYTHON) scripts/dist_check.sh

# The peers that benchmarks/ runs, each in an environment of its own: make .peers/tensorqtl
PEER_tensorqtl := tensorqtl==1.0.10 pandas_plink pgenlib pyarrow "pandas<3"
PEER_signatureanalyzer := signatureanalyzer==0.0.9 numpy==1.23.5 pandas==1.5.0 scipy==1.10.1 \
	scikit-learn==1.3.2 matplotlib==3.7.5 tables==3.8.0 "setuptools<81"
PEER_netzoopy := netzoopy==0.11.0 scikit-learn "setuptools<81"
PEER_cnmf := cnmf==1.7.1
PEER_deeptools := deeptools
PEER_memelite := memelite==0.5.0
PEER_jaxqtl := jaxqtl==0.3.1

# Peers in R come from conda-forge.
R_PEER_coloc := r-base=4.5 r-coloc=5.2.3 r-susier=0.14.2 r-data.table
R_PEER_mashr := r-mashr=0.2.79
R_PEER_matrixeqtl := r-matrixeqtl

.peers/coloc .peers/mashr .peers/matrixeqtl:
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge $(R_PEER_$(@F))

.peers/%:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet torch==2.13.0
	$@/bin/pip install --quiet $(PEER_$*)
	$(if $(filter tensorqtl,$*),$@/bin/pip install --quiet "numpy>=2")
