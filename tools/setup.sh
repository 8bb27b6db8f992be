#!/usr/bin/env bash
# Installs what is missing on Debian or Ubuntu, and builds skew.
#
# usage: tools/setup.sh [BUILD_FOLDER [CMAKE_OPTION...]]
# SKEW_PACKAGES names more packages to install.
set -euo pipefail
cd "$(dirname "$0")/.."

read -ra packages <<<"gcc g++ make cmake pkg-config libglib2.0-dev libcjson-dev zlib1g-dev libsimgrid-dev libboost-dev libzstd1 liblz4-1 ${SKEW_PACKAGES:-}"

if command -v dpkg-query >/dev/null; then
    missing=()
    for package in "${packages[@]}"; do
        # shellcheck disable=SC2016 # the braces are for dpkg-query
        [[ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" == installed* ]] || missing+=("$package")
    done
    if ((${#missing[@]})); then
        echo "Installing ${missing[*]}" >&2
        apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
        ((EUID == 0)) || apt=(sudo "${apt[@]}")
        # One broken package source need not stop the install.
        "${apt[@]}" update >&2 || true
        "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2
    fi
else
    echo "This is not Debian or Ubuntu. Install your system's equivalents of: ${packages[*]}" >&2
fi

folder=${1:-build}
cmake -B "$folder" --log-level=WARNING "${@:2}" >&2
cmake --build "$folder" --parallel "$(nproc)" --target "${SKEW_TARGET:-product}" >&2
