#!/bin/sh
# Installs the last commit outside the checkout, from a wheel and from a git URL, and runs the
# tutorial with each.
set -eu
repository="$(cd "$(dirname "$0")/.." && pwd)"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

"${1:-python3}" -m venv venv
git clone --quiet "$repository" clone
venv/bin/pip wheel --quiet --no-deps --wheel-dir wheels ./clone
awk '/^```/ { inside = ($0 == "```python"); next } inside' clone/docs/tutorial.md > tutorial.py
grep '^jaxsparse ' clone/docs/tutorial.md > tutorial.sh
test -s tutorial.py
rm -rf clone
for source in wheels/*.whl "git+file://$repository"; do
    venv/bin/pip install --quiet "$source"
    (
        PATH="$scratch/venv/bin:$PATH"
        cd "$(mktemp -d "$scratch/run.XXXXXX")"
        python ../tutorial.py
        sh -e ../tutorial.sh
        jaxsparse compare --splits 2 --repeats 1 --out results
    )
    venv/bin/pip uninstall --quiet --yes jaxsparse
done
