#!/usr/bin/env bash
# Makes LLVM 22's static libraries available: from the system if it has them, else through apt, else through conda.
source "$(dirname "$0")/common.sh"

apt_packages=(llvm-22-dev libpolly-22-dev libzstd-dev zlib1g-dev)
conda_packages=(llvmdev=22 zlib libxml2-devel)

# Whether this llvm-config is of LLVM 22, and all that a static link names is installed.
can_link() {
    [[ $("$1" --version 2>/dev/null) == 22.* ]] && "$1" --link-static --libfiles &>/dev/null || return 1
    local flag
    for flag in $("$1" --link-static --system-libs); do
        case $flag in -lz | -lzstd | -lxml2) [[ $(cc -print-file-name="lib${flag#-l}.so") == /* ]] || return 1 ;; esac
    done
}

conda_install() {
    local conda
    for conda in micromamba mamba conda; do
        has $conda || continue
        [[ $tools != *' '* ]] || fail "Rust cannot link an LLVM whose path has a space. Move this folder, and try again."
        echo "Installing with $conda into .tools/llvm: $*" >&2
        rm -rf "$tools/llvm"
        $conda create -y -q -p "$tools/llvm" --override-channels -c conda-forge "$@" && touch "$tools/llvm/ready" && return
    done
    return 1
}

has cargo || fail "Rust is missing. Install it from https://rustup.rs"
has c++ || apt_install g++ || fail "A C++ toolchain is missing. On Debian or Ubuntu, install the package g++."

if [[ -n ${LLVM_SYS_221_PREFIX:-} || -e $tools/llvm/ready ]] || can_link llvm-config-22 || can_link llvm-config; then
    exit
fi
apt_install "${apt_packages[@]}" || conda_install "${conda_packages[@]}" || fail \
    "LLVM 22 is missing, and could not be installed. Do one of these, then try again:" \
    "  - as root: apt-get install ${apt_packages[*]} (https://apt.llvm.org has them if your release does not)" \
    "  - without root: install micromamba or conda" \
    "  - set LLVM_SYS_221_PREFIX to an LLVM 22 that has the NVPTX target and static libraries"
