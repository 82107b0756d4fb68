# Sourced by the other scripts. Moves to the root of the repository.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
tools=$PWD/.tools
# The wheel of the tests is built with these options too, so that nothing is built twice.
test_selection=(--locked --workspace --features warploom/static-ffi)

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

# Fails where there is no apt, no way to become root, or no such package.
apt_install() {
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    has apt-get || return 1
    if ((EUID != 0)); then
        has sudo || return 1
        as_root=(sudo "${as_root[@]}")
    fi
    echo "Installing with apt: $*" >&2
    # One unreachable source fails the update, but need not stop the install.
    "${as_root[@]}" apt-get update -qq || "${as_root[@]}" true || return 1
    "${as_root[@]}" apt-get install -y -qq --no-install-recommends "$@"
}
