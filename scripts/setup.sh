# shellcheck shell=bash
# Packages, Python tools and the build folder, for ./run. The caller sets $root and $build.
# shellcheck disable=SC2034,SC2154

venv=$root/.venv
hip=$root/.hip
torch=$root/.torch
llama=$root/.llama
monitors=$root/.monitors

# Debian's name for each package, then the command, header or Python module that shows it is there.
BUILD_PACKAGES=(gcc:cc libc6-dev:stdio.h meson:meson ninja-build:ninja pkg-config:pkg-config libuv1-dev:uv.h
    libnng-dev:nng/nng.h libmbedtls-dev:mbedtls/ssl.h libmsgpack-dev:msgpack.h libinih-dev:ini.h
    libjansson-dev:jansson.h libxxhash-dev:xxhash.h)
TEST_PACKAGES=(check:check.h libopenblas-dev:openblas.pc)
AMD_PACKAGES=(clang-22:clang-22 lld-22:ld.lld-22)
AMD_TEST_PACKAGES=(llvm-22:llvm-objdump-22)
FUZZ_PACKAGES=(clang:clang libclang-rt-dev:libclang-rt-dev.deb)
DEB_PACKAGES=(dpkg-dev:dpkg-shlibdeps binutils:strip)
SHELL_PACKAGES=(zsh:zsh fish:fish mandoc:mandoc)
LINT_PACKAGES=(git:git clang-format:clang-format clang-tidy:clang-tidy shellcheck:shellcheck)

TEST_TOOLS=(pytest pytest-xdist msgpack pynng numpy safetensors ml_dtypes gguf pyyaml huggingface_hub "tinygrad==0.14.0")
MODEL_TOOLS=(huggingface_hub "tokenizers<1" jinja2)
TORCH_TOOLS=("transformers==5.17.*" pytest pytest-xdist ml_dtypes safetensors)
CLUSTER_TOOLS=(kubernetes-validate)
LINT_TOOLS=("ruff==0.17.*" "mypy==2.5.*")

is_present() {
    case $1 in
    *.h) echo "#include <$1>" | cc -E - ;;
    *.pc) pkg-config --exists "${1%.pc}" ;;
    *.deb) ! command -v dpkg || dpkg --status "${1%.deb}" ;;
    *.py) python3 -c "import ${1%.py}" ;;
    *) command -v "$1" ;;
    esac >/dev/null 2>&1
}

need_packages() {
    local entry missing=() as_root=()
    for entry in "$@"; do
        is_present "${entry#*:}" || missing+=("${entry%%:*}")
    done
    [[ ${#missing[@]} -gt 0 ]] || return 0
    [[ $EUID -eq 0 ]] || as_root=(sudo)
    if ! is_present apt-get || ! is_present "${as_root[0]:-env}"; then
        echo "Install these packages (Debian's names), then try again: ${missing[*]}" >&2
        exit 1
    fi
    echo "Installing ${missing[*]}"
    "${as_root[@]}" apt-get update -qq || echo "Going on with the package lists as they are" >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
}

# Goes on without them where they cannot be had. What needs them is then left out, with a message.
want_packages() {
    (need_packages "$@") || echo "Going on without some of: ${*%%:*}" >&2
}

# AMD's headers and library, for the tests that hold our declarations against them. Nothing is installed.
want_hip() {
    mkdir -p "$hip"
    if [[ ! -d $hip/headers ]] && is_present apt-get; then
        (cd "$hip" && apt-get download -qq libamdhip64-dev && dpkg-deb -x libamdhip64-dev_*.deb headers) ||
            echo "Going on without HIP's headers" >&2
    fi
    if [[ ! -e $hip/runtime/lib/libamdhip64.so.6 ]] && is_present micromamba; then
        echo "Fetching the HIP runtime (about 110 MB)"
        micromamba create -qy -p "$hip/runtime" -c conda-forge hip-runtime-amd=6.3 ||
            echo "Going on without the HIP runtime" >&2
    fi
}

# For the second reference of attention, and for all tests of the Python package.
# PyPI's torch brings gigabytes of CUDA with it, and this build does not.
want_torch() {
    if [[ ! -x $torch/bin/python ]] && is_present micromamba; then
        echo "Fetching torch for the CPU (about 180 MB)"
        micromamba create -qy -p "$torch" -c conda-forge 'pytorch>=2.5=cpu_generic*' numpy pip ||
            echo "Going on without torch" >&2
    fi
    if [[ -x $torch/bin/python ]]; then
        "$torch/bin/python" -m pip install --quiet --disable-pip-version-check --root-user-action=ignore \
            "${TORCH_TOOLS[@]}"
    fi
}

# For the tests and the benchmark of the ggml plugin.
want_llama() {
    if [[ -z ${KILN_LLAMA:-} && ! -x $llama/bin/llama-bench ]] && is_present micromamba; then
        echo "Fetching llama.cpp (about 200 MB)"
        micromamba create -qy -p "$llama" -c conda-forge 'llama.cpp=9222=cpu*' || echo "Going on without llama.cpp" >&2
    fi
}

# Prometheus, promtool and nngcat, for the tests of monitoring. Installing them would start a service.
want_monitors() {
    if [[ -z ${KILN_MONITORS:-} && ! -x $monitors/usr/bin/promtool ]] && is_present apt-get; then
        mkdir -p "$monitors"
        (cd "$monitors" && apt-get download -qq nng-utils prometheus &&
            dpkg-deb -x nng-utils_*.deb . && dpkg-deb -x prometheus_*.deb . && rm ./*.deb) ||
            echo "Going on without Prometheus and nngcat" >&2
    fi
}

need_python() {
    if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
        need_packages python3-venv:ensurepip.py
        python3 -m venv --clear "$venv"
    fi
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
}

local_nvidia_targets() {
    { nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null || true; } |
        sed -nE 's/^ *([0-9]+)\.([0-9]) *$/sm_\1\2/p'
}

# From the kernel's topology, in which a CPU has version 0. ROCm's override makes a GPU pass for another.
local_amd_targets() {
    { cat "$1"/*/properties 2>/dev/null || true; } | awk -v override="${HSA_OVERRIDE_GFX_VERSION:-}" '
        $1 == "gfx_target_version" && $2 > 0 {
            if (split(override, part, ".") == 3) printf "gfx%d%x%x\n", part[1], part[2], part[3]
            else printf "gfx%d%x%x\n", int($2 / 10000), int($2 / 100) % 100, $2 % 100
        }'
}

# An option's values in the build folder, one a line; nothing before the first build.
current_option() {
    grep -soE "\"name\": \"$1\", \"value\": (\[[^]]*\]|[a-z]+)" "$build/meson-info/intro-buildoptions.json" |
        sed 's/.*"value": //' | grep -oE '[a-z][a-z0-9_:+-]*' || true
}

# The targets of this machine's GPUs and those given. The folder's own stay, or meson would delete their objects.
wanted_gpu_targets() {
    {
        current_option gpu_targets
        local_nvidia_targets
        local_amd_targets /sys/class/kfd/kfd/topology/nodes
        [[ $# -eq 0 ]] || printf '%s\n' "$@"
    } | sort -u | paste -sd,
}

# Tasks share a build folder, so each states the options that another may have changed. Later options win.
configure() {
    local wanted=(-Dtests=true -Dgpu_targets=all "$@") option targets
    need_packages "${BUILD_PACKAGES[@]}"
    for option in "${wanted[@]}"; do
        [[ $option != -Dgpu_targets=* ]] || targets=${option#*=}
    done
    [[ ! $targets =~ all|representative|gfx ]] || want_packages "${AMD_PACKAGES[@]}"
    if [[ -f $build/build.ninja ]]; then
        ninja -C "$build" build.ninja >/dev/null # so that meson knows any new option
        meson configure "${wanted[@]}" "$build"
    else
        meson setup "${wanted[@]}" "$build" "$root"
    fi
}

compile() {
    need_packages "${BUILD_PACKAGES[@]}" "${TEST_PACKAGES[@]}"
    configure "$@"
    ninja -C "$build"
}

# compile_for_tests TARGETS [OPTION...]
compile_for_tests() {
    local headers=()
    want_packages "${AMD_TEST_PACKAGES[@]}"
    want_hip
    [[ ! -d $hip/headers ]] || headers=("-Dhip_include=$hip/headers/usr/include")
    compile "-Dgpu_targets=$(wanted_gpu_targets "$1")" "${headers[@]}" "${@:2}"
}

# prepare_checks [OPTION...]: the Python tools are fetched during the build, which would otherwise wait on the network.
prepare_checks() {
    # Only one apt or micromamba runs at a time.
    need_packages "${LINT_PACKAGES[@]}" python3-venv:ensurepip.py
    want_hip
    {
        need_python "${TEST_TOOLS[@]}" "${MODEL_TOOLS[@]}" "${LINT_TOOLS[@]}"
        want_torch
        want_llama
        want_monitors
    } &
    local fetching=$!
    trap wait EXIT
    compile_for_tests representative "$@"
    wait "$fetching"
}
