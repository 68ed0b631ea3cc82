# shellcheck shell=bash
# Packages, Python tools and the build folder, for ./run. The caller sets $root and $build.
# shellcheck disable=SC2034,SC2154

venv=$root/.venv

# Debian's name for each package, then the command, header or Python module that shows it is there.
BUILD_PACKAGES=(gcc:cc libc6-dev:stdio.h meson:meson ninja-build:ninja pkg-config:pkg-config libuv1-dev:uv.h
    libnng-dev:nng/nng.h libmbedtls-dev:mbedtls/ssl.h libmsgpack-dev:msgpack.h libinih-dev:ini.h
    libjansson-dev:jansson.h libxxhash-dev:xxhash.h)
TEST_PACKAGES=(check:check.h libopenblas-dev:openblas.pc)
LINT_PACKAGES=(git:git clang-format:clang-format clang-tidy:clang-tidy shellcheck:shellcheck)

TEST_TOOLS=(pytest numpy safetensors ml_dtypes "tinygrad==0.14.0")
MODEL_TOOLS=(huggingface_hub)
LINT_TOOLS=("ruff==0.17.*" "mypy==2.5.*")

is_present() {
    case $1 in
    *.h) echo "#include <$1>" | cc -E - ;;
    *.pc) pkg-config --exists "${1%.pc}" ;;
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

need_python() {
    if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
        need_packages python3-venv:ensurepip.py
        python3 -m venv --clear "$venv"
    fi
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
}

# The architectures of this machine's GPUs, as in "sm_90", or nothing.
local_gpu_targets() {
    { nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null || true; } |
        sed -nE 's/^ *([0-9]+)\.([0-9]) *$/sm_\1\2/p' | sort -u | paste -sd,
}

# Tasks share a build folder, so each states the options that another may have changed. Later options win.
configure() {
    local wanted=(-Dtests=true -Dgpu_targets=all "$@")
    need_packages "${BUILD_PACKAGES[@]}"
    if [[ -f $build/build.ninja ]]; then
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
