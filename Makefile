# Each target sets up the virtual environment that it needs.
PYTHON ?= python3
FOLDERS := planer_core planer_layers_basic planer_layers_detection planer_torch planer_onnx planer_native \
	planer_bioimageio planer_tools planer_text
PROJECTS := $(FOLDERS:%=%/pyproject.toml)
DIST ?= dist
BIN := .venv/bin
READY := .venv/ready
UV := .venv-uv/bin/uv
INSTALL := $(UV) pip install -q --compile-bytecode --python
C_SOURCES := $(wildcard planer_native/csrc/*/*.[ch] planer_native/*.py)
NATIVE_SYSTEMS ?= linux-x86_64 linux-arm64 windows-x86_64 windows-arm64 darwin-x86_64 darwin-arm64 \
	pyodide
export PLANER_NATIVE_CFLAGS ?= -Werror

.PHONY: demo test quick lint dist bench

demo: .venv-demo/ready
	.venv-demo/bin/python examples/demo.py

test: lint
	$(BIN)/pytest -n auto --dist loadfile

# The tests that are neither slow nor download anything, with few examples for each property.
quick: $(READY)
	PLANER_TEST_SEEDS=0:5 $(BIN)/pytest -n auto --dist loadfile --examples=5 \
		-m "not slow and not download" $(TESTS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Our wheels, and those that running a model on pictures needs on this system and this Python.
# Offline, `pip install -r dist/requirements.txt` installs them.
WHEEL := .venv-uv/bin/pip wheel -q -w $(DIST)
dist: | $(UV)
	$(WHEEL) ./planer_core ./planer_layers_basic "./planer_tools[images]"
	$(WHEEL) --no-deps ./planer_layers_detection ./planer_torch ./planer_onnx ./planer_bioimageio \
		./planer_text
	for system in $(NATIVE_SYSTEMS); do \
		PLANER_NATIVE_SYSTEM=$$system $(WHEEL) --no-deps ./planer_native || exit; done
	printf '%s\n' --no-index "--find-links ." "planer-tools[images]" planer-layers-detection \
		$(if $(NATIVE_SYSTEMS),planer-native) > $(DIST)/requirements.txt

# BENCH takes the names of models, and options such as `--groups sizes start` or `--engines`.
bench: $(READY)
	$(if $(findstring ncnn,$(BENCH)),$(INSTALL) .venv ncnn pnnx)
	$(BIN)/python benchmarks/speed.py $(BENCH)
	$(BIN)/python benchmarks/limits/many_sizes.py
	$(if $(BENCH),,$(BIN)/python benchmarks/speed_interfaces.py)
	$(if $(BENCH),,$(MAKE) bench-quantized-files)
	$(if $(BENCH),,$(MAKE) bench-tokens)
	$(if $(BENCH),,$(MAKE) bench-text)
	$(if $(BENCH),,$(MAKE) bench-quantize)

.PHONY: bench-quantized-files
# Quantised ONNX files beside ONNX Runtime, with each build. MODELS takes names, or `--others`.
bench-quantized-files: $(READY)
	$(BIN)/python benchmarks/quantized_files.py $(MODELS)

.PHONY: bench-tokens
# SmolLM2 in float32, int8 and 4 bits through a session, beside ONNX Runtime. It downloads the model.
bench-tokens: $(READY)
	$(INSTALL) .venv huggingface_hub safetensors
	$(BIN)/python benchmarks/tokens/tokens.py $(TOKENS)
	$(BIN)/python benchmarks/tokens/blocks.py

.PHONY: bench-text check-text
# Transcribing and embedding beside peers. MODELS takes whisper or minilm.
bench-text: $(READY) build/text/whisper.onnx/ready
	$(INSTALL) .venv openvino
	$(INSTALL) .venv --no-deps --target build/applications $(APPLICATIONS) ctranslate2
	PYTHONPATH=build/applications $(BIN)/python -m ctranslate2.converters.transformers --force \
		--model openai/whisper-tiny --output_dir build/text/whisper.ct2
	PYTHONPATH=build/applications $(BIN)/python benchmarks/text/text_speed.py $(MODELS)

# optimum needs an older transformers.
build/text/whisper.onnx/ready: | $(READY)
	$(INSTALL) .venv --no-deps --target build/optimum optimum==2.1.0 optimum-onnx==0.1.0 \
		transformers==4.57.6 huggingface-hub==0.36.2 tokenizers==0.22.2
	PYTHONPATH=build/optimum $(BIN)/python -m optimum.exporters.onnx -m openai/whisper-tiny \
		--task automatic-speech-recognition-with-past $(@D)
	touch $@

# The hub's models in an environment without PyTorch, and more tiny ones, against transformers.
check-text: $(READY)
	$(PYTHON) -m venv .venv-text
	$(INSTALL) .venv-text --reinstall ".[text]"
	$(INSTALL) .venv --no-deps --target build/applications $(APPLICATIONS)
	PYTHONPATH=build/applications $(BIN)/python benchmarks/text/agreement.py .venv-text/bin/python $(MODELS)
	PLANER_TEST_THOROUGH=1 $(BIN)/pytest -n auto tests/text

.PHONY: bench-quantize check-quantize
# Nets from planer.quantize beside ONNX Runtime and OpenVINO. MODELS takes names and options.
bench-quantize: $(READY)
	$(INSTALL) .venv openvino
	$(INSTALL) .venv --no-deps ultralytics
	$(BIN)/python benchmarks/quantized_speed.py $(MODELS)

# A trained ResNet50 and MiniLM keep their budgets on inputs that were not among the examples.
check-quantize: $(READY)
	$(BIN)/python benchmarks/quantized_accuracy.py

.PHONY: check-native
# The compiled kernels on 25 times as many shapes, and with every processor's tiles under sanitizers.
check-native: $(READY)
	PLANER_TEST_THOROUGH=1 $(BIN)/pytest -n auto tests/native/test_builds.py

.PHONY: check-stand-in
# Real applications, quantised and optimised files, detectors and node tests, against ONNX Runtime.
APPLICATIONS := magika==1.0.3 silero-vad==6.3 piper-tts==1.8.0 fastembed==0.10.0 \
	click pathvalidate loguru mmh3 py-rust-stemmers
check-stand-in: $(READY)
	$(INSTALL) .venv --no-deps --target build/applications $(APPLICATIONS)
	PYTHONPATH=$(CURDIR)/build/applications $(BIN)/python benchmarks/stand_in/applications.py
	PYTHONPATH=benchmarks $(BIN)/python benchmarks/stand_in/onnx_files.py
	$(BIN)/python benchmarks/stand_in/kokoro.py
	$(BIN)/python benchmarks/stand_in/onnx_detectors.py
	$(BIN)/pytest -q tests/onnx_import/test_node_cases.py

.PHONY: check-onnx
# Whole networks from both of PyTorch's exporters and from Planer 0.35, against ONNX Runtime.
check-onnx: $(READY)
	$(BIN)/python benchmarks/onnx_models.py
	$(BIN)/python benchmarks/onnx_parity.py
	$(BIN)/python benchmarks/limits/onnx_limits.py

# uv installs PyTorch in under a minute, where pip takes several.
$(UV):
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/pip install -q uv

$(READY): requirements-dev.txt $(PROJECTS) $(C_SOURCES) | $(UV)
	$(PYTHON) -m venv .venv
	$(INSTALL) .venv -r requirements-dev.txt $(FOLDERS:%=-e ./%) --reinstall-package planer-native
	touch $@

# uv takes half of pip's time. Where it or Zig has no wheel, pip installs all but the kernels.
DEMO := -q -e ./planer_core -e ./planer_layers_basic -e ./planer_tools pillow
.venv-demo/ready: $(PROJECTS) $(C_SOURCES)
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install -q uv && .venv-demo/bin/uv pip install --python .venv-demo $(DEMO) \
		-e ./planer_native --reinstall-package planer-native || .venv-demo/bin/pip install $(DEMO)
	touch $@

# The tests that need no PyTorch on another system, from wheels. TESTS takes pytest's arguments.
SYSTEMS := windows arm pyodide oldest free-threaded
TESTS ?= tests $(patsubst %,--ignore=tests/%,docs examples install torch_conversion)
WHEELS = planer_core planer_layers_basic planer_layers_detection planer_native planer_onnx \
	planer_tools
EXAMPLES = 10
test-windows: export PLANER_NATIVE_SYSTEM = windows-x86_64
test-arm: export PLANER_NATIVE_SYSTEM = linux-arm64
test-pyodide: export PLANER_NATIVE_SYSTEM = pyodide
test-pyodide: WHEELS := $(filter-out planer_onnx,$(WHEELS))
test-arm test-pyodide: EXAMPLES = 3
.PHONY: $(SYSTEMS:%=test-%)
$(SYSTEMS:%=test-%): test-%: .venv-%/ready
	rm -rf .venv-$*/wheels
	for folder in $(WHEELS); do $(UV) build -q --wheel -o .venv-$*/wheels $$folder || exit; done
	.venv-$*/install --no-deps .venv-$*/wheels/*.whl
	PLANER_TEST_SEEDS=0:$(EXAMPLES) .venv-$*/python -m pytest -p no:cacheprovider -q --skip-missing \
		--examples=$(EXAMPLES) -m "not slow and not download" $(TESTS)

# The part of them that CI runs: what differs most from Linux.
.PHONY: test-systems-quick
QUICK := systems native/test_kernels.py native/test_process.py basic/kernels/test_threads.py \
	$(patsubst %,core/files/test_%.py,faults interrupted saving) tools/cli/test_text.py \
	tools/tiling/test_storage.py
test-systems-quick:
	$(MAKE) test-windows test-pyodide EXAMPLES=3 TESTS="$(QUICK:%=tests/%)"

$(SYSTEMS:%=.venv-%/ready): .venv-%/ready: tests/systems/%.sh tests/systems/requirements.txt | $(UV)
	$< $(@D)
	touch $@

.PHONY: browser test-browser
# Builds the page that runs the demo model in a browser, and serves it. Needs npm.
browser: | $(UV)
	.venv-uv/bin/python examples/browser/build.py

# Needs chromium too, and uses firefox if it is there. Playwright 1.66 cannot drive Firefox 153.
test-browser: $(READY)
	$(INSTALL) .venv playwright==1.60.0
	.venv-uv/bin/python examples/browser/build.py --no-serve
	$(BIN)/pytest tests/systems/check_browser.py

.PHONY: test-opencl test-cupy-api bench-gpu
OPENCL_ENV ?= .venv-opencl
CUPY_ENV ?= .venv-cupy
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: \([0-9]*\).*/\1/p')
# A new environment that also sees everything in .venv.
define overlay
$(PYTHON) -m venv $(1)
echo "import site; site.addsitedir('$$(echo $(CURDIR)/.venv/lib/python*/site-packages)')" \
	> "$$(echo $(1)/lib/python*/site-packages)/development.pth"
endef

# The backend suite on dpnp, with Intel's OpenCL driver for the processor (3 GB).
test-opencl: $(OPENCL_ENV)/ready
	OCL_ICD_FILENAMES=$(abspath $(OPENCL_ENV))/lib/libintelocl.so \
	LD_LIBRARY_PATH=$(abspath $(OPENCL_ENV))/lib PLANER_TEST_BACKENDS=dpnp \
	$(OPENCL_ENV)/bin/python -m pytest tests/backends

# Checks the calls that layers make against CuPy 13 and 14. Needs no GPU.
test-cupy-api: $(CUPY_ENV)13/ready $(CUPY_ENV)14/ready
	$(CUPY_ENV)13/bin/python -m pytest tests/backends/test_cupy_api.py
	$(CUPY_ENV)14/bin/python -m pytest tests/backends/test_cupy_api.py

# Where there is an NVIDIA GPU, the tests include CuPy.
test bench-gpu: $(if $(CUDA),.venv/cupy)

bench-gpu: $(READY)
	$(BIN)/python benchmarks/gpu.py

.venv/cupy: $(READY)
	-$(BIN)/pip install -q "cupy-cuda$(CUDA)x[ctk]" && touch $@

$(OPENCL_ENV)/ready: | $(READY)
	$(call overlay,$(OPENCL_ENV))
	$(OPENCL_ENV)/bin/pip install -q "dpnp>=0.20" intel-opencl-rt
	touch $@

$(CUPY_ENV)%/ready: | $(READY)
	$(call overlay,$(@D))
	$(@D)/bin/pip install -q "cupy-cuda12x==$*.*"
	touch $@

.PHONY: check-conversion test-torch test-newest-torch
# The reference networks at full size by both front ends, with their conversion times.
check-conversion: $(READY)
	$(BIN)/python benchmarks/conversion_time.py
	$(BIN)/python benchmarks/conversion_time.py --scaling

# The conversion tests on any release of PyTorch, such as `make test-torch TORCH=2.9`.
NEWEST_TORCH := 2.16.0
TORCH ?= $(NEWEST_TORCH)
TORCH_ENV := .venv-torch$(TORCH)
test-torch: $(TORCH_ENV)/ready
	$(TORCH_ENV)/bin/python -m pytest tests/torch_conversion tests/detection/test_torch_conversion.py

# The quick part of them that CI runs.
test-newest-torch: $(TORCH_ENV)/ready
	$(TORCH_ENV)/bin/python -m pytest \
		$(patsubst %,tests/torch_conversion/test_%.py,conversion_cases choosing sources)

.venv-torch%/ready: $(PROJECTS) | $(UV)
	$(PYTHON) -m venv $(@D)
	$(INSTALL) $(@D) "torch==$*.*" torchvision timm einops transformers pytest hypothesis \
		$(filter-out %planer_onnx %planer_bioimageio,$(FOLDERS:%=--editable=./%))
	touch $@

.PHONY: zoo check-real-models check-vision
# Small models from MONAI, spandrel, Ultralytics and transformers, at sizes other than the example's.
# MONAI cannot be imported with PyTorch 2.16. MODELS takes options and names.
REAL_ENV := .venv-torch$(if $(filter file,$(origin TORCH)),2.14,$(TORCH))
check-real-models: $(REAL_ENV)/ready
	$(INSTALL) $(REAL_ENV) monai spandrel ultralytics
	$(REAL_ENV)/bin/python benchmarks/real_models.py $(MODELS)

# From file to result, against Ultralytics, MONAI and transformers. It downloads four models.
check-vision: $(READY)
	$(INSTALL) .venv --no-deps ultralytics monai
	$(BIN)/python benchmarks/vision/yolo_heads.py
	$(BIN)/python benchmarks/vision/volumes.py
	$(BIN)/python benchmarks/vision/hugging_face.py

.PHONY: check-objects bench-objects
# Decoded flows and polygons against the cellpose and stardist packages.
check-objects: $(READY)
	$(INSTALL) .venv --no-deps --target build/decoders cellpose==4.2.1.1 stardist==0.9.2 csbdeep \
		numba llvmlite fastremap fill_voids natsort roifile six
	PYTHONPATH=build/decoders $(BIN)/python benchmarks/vision/object_decoders.py

# 96 pictures to a table of objects, beside scikit-image and OpenCV. It writes 1.6 GB under build/.
bench-objects: $(READY)
	$(BIN)/python benchmarks/vision/plate.py --rounds 3

# torchvision's and timm's architectures against PyTorch. ZOO takes options and names.
zoo: $(TORCH_ENV)/ready
	$(TORCH_ENV)/bin/python benchmarks/zoo.py $(ZOO)
