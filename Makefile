# Everyday commands. Each installs the Debian or Ubuntu packages that it lacks; CMake does the rest.

BUILD ?= build
JOBS ?= $(shell nproc)
WERROR ?= OFF
# A regular expression that picks tests or benchmarks by name.
ONLY ?= .
SAMPLES ?= 9

BUILD_PACKAGES := gcc libc6-dev cmake libibverbs-dev librdmacm-dev
DEMO_PACKAGES := $(BUILD_PACKAGES) python3 ibverbs-utils perftest
TEST_PACKAGES := $(DEMO_PACKAGES) ibverbs-providers libcmocka-dev libseccomp-dev spin strace \
                 util-linux rdmacm-utils g++ pkg-config python3-pyverbs iproute2 qperf fio \
                 ucx-utils libfabric-bin openmpi-bin libopenmpi-dev
LINT_PACKAGES := $(TEST_PACKAGES) git clang clang-format clang-tidy shellcheck flake8 mypy

MAKEFLAGS += --no-print-directory
export PYTHONDONTWRITEBYTECODE := 1

# $(call build,DIRECTORY,CMAKE OPTIONS)
define build
cmake -S . -B $(1) -DANYVERBS_WERROR=$(WERROR) $(2)
cmake --build $(1) -j $(JOBS)
endef

# $(call test,DIRECTORY,SANITIZERS)
define test
@scripts/need-packages $(TEST_PACKAGES)
$(call build,$(1),-DANYVERBS_TESTS=ON -DANYVERBS_SANITIZE=$(2))
cd $(1) && ctest -j $(JOBS) --output-on-failure --no-tests=error -R '$(ONLY)'
endef

ASAN := address,undefined

.PHONY: all demo test test-asan test-tsan bench lint format clean
.NOTPARALLEL:

all:
	@scripts/need-packages $(BUILD_PACKAGES)
	$(call build,$(BUILD))

demo:
	@scripts/need-packages $(DEMO_PACKAGES)
	$(call build,$(BUILD))
	@python3 scripts/demo.py $(BUILD)/bin/anyverbs

test:
	$(call test,$(BUILD))

test-asan:
	$(call test,$(BUILD)-asan,$(ASAN))

test-tsan:
	$(call test,$(BUILD)-tsan,thread)

bench:
	@scripts/need-packages $(TEST_PACKAGES)
	$(call build,$(BUILD),-DANYVERBS_TESTS=ON)
	@PYTHONPATH=scripts python3 bench/run.py --samples $(SAMPLES) --only '$(ONLY)' $(BUILD)

# Building with clang adds a second compiler's warnings, and tells clang-tidy the flags.
lint: override WERROR := ON
lint:
	@scripts/need-packages $(LINT_PACKAGES)
	$(call build,$(BUILD)-clang,-DANYVERBS_TESTS=ON -DCMAKE_C_COMPILER=clang)
	scripts/lint $(BUILD)-clang

format:
	git ls-files -z --cached --others --exclude-standard '*.[ch]' | xargs -0 clang-format -i

clean:
	rm -rf $(BUILD) $(BUILD)-asan $(BUILD)-tsan $(BUILD)-clang
