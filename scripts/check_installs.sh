#!/bin/bash
# Install the last commit as a wheel, as an sdist and from a git URL, and predict trees with each, outside the checkout.
# Usage: check_installs.sh WORK_DIRECTORY. It needs uv (or UV=path), a new directory and several GB for torch.
set -euo pipefail
uv=${UV:-uv}
project=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "$1"
cd "$1"
git clone --quiet "$project" source
python_version=$(cat source/.python-version)
"$uv" build --quiet --python "$python_version" --out-dir dist source
# One environment holds the newest wheel of each declared dependency, and no extra. Only jettok is replaced.
"$uv" venv --quiet --python "$python_version" environment
"$uv" pip install --quiet --compile-bytecode --python environment --only-binary :all: dist/*.whl
jettok=environment/bin/jettok

check_installation() {
  local name=$1 requirement=$2
  "$uv" pip uninstall --quiet --python environment jettok
  "$uv" pip install --quiet --python environment --no-deps "$requirement"
  git -C source ls-files jettok modeling hub_configs | sed 's|^jettok/||' | while read -r file; do
    ls -d environment/lib/python*/site-packages/jettok/"$file" > /dev/null
  done
  "$jettok" simulate --jets 5 --workers 1 --seed 1 --out "$name-jets" > "$name.log"
  "$jettok" predict "$name-jets" --samples 0 --out "$name.parquet" >> "$name.log"
  "$jettok" show "$name.parquet" --jet 0 >> "$name.log"
  echo "$name: installed every file and predicted trees"
}

check_installation wheel dist/*.whl
check_installation sdist dist/*.tar.gz
check_installation git "jettok @ git+file://$PWD/source"
"$uv" pip freeze --quiet --python environment | grep -E '^(numpy|torch|transformers)='
