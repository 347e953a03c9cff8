#!/bin/sh
# Installs the benchmark's peers under .peers/, each in an environment of its own.
# A peer that cannot be had is named, and the benchmark goes on without it.
python="${1:-python3}"
cd "$(dirname "$0")/.." && mkdir -p .peers || exit 1

from_pip() {
    "$python" -m venv ".peers/$1" && ".peers/$1/bin/pip" install --quiet "$1==$2" threadpoolctl
}

from_conda() {
    conda="$(command -v micromamba || command -v mamba || command -v conda)" || {
        echo "glmnet comes from conda-forge, which needs micromamba, mamba or conda"
        return 1
    }
    "$conda" create --quiet --yes --prefix "$PWD/.peers/$1" --channel conda-forge \
        "r-glmnet=$2" r-jsonlite
}

install() {
    [ -e ".peers/$2/installed" ] && return
    echo "Installing $2 $3..."
    if "$1" "$2" "$3" > ".peers/$2.log" 2>&1; then
        touch ".peers/$2/installed"
    else
        echo "Could not get $2: see .peers/$2.log"
    fi
}

install from_conda glmnet 5.0
install from_pip adelie 1.1.52
install from_pip fastrvm 0.1.5
install from_pip skglm 0.5
install from_pip knockpy 1.3.5
install from_pip abess 0.4.11
