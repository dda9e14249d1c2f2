#!/usr/bin/env bash
# The demo runs outside the checkout, from a wheel and from a git URL, and every extra resolves.
set -euo pipefail
uv="$1" root="$(cd "$(dirname "$0")/.." && pwd)"
python="$(cat "$root/.python-version")" elsewhere="$(mktemp -d)"
trap 'rm -rf "$elsewhere"' EXIT
cd "$elsewhere"

"$uv" pip compile --quiet --python "$python" --all-extras "$root/pyproject.toml" >/dev/null
"$uv" build --quiet --python "$python" --out-dir dist "$root"
for source in dist/*.whl "git+file://$root"; do
    "$uv" venv --quiet --clear --python "$python" env
    "$uv" pip install --quiet --python env "$source"
    env/bin/bayesirl demo | tail -n 1
done
env/bin/bayesirl report bayesirl-demo/posterior.nc
