#!/bin/sh
# Takes the released version from git history, and installs it with its own dependencies, for `make compat`.
set -eu
commit=c54e0fe2c4f5ff1c939ffcf6ada07ee201a2d8d0
folder=.tools/released

if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
    if [ "$(git rev-parse --is-shallow-repository 2>/dev/null)" = true ]; then
        remedy="This clone is shallow: run 'git fetch --unshallow'."
    else
        remedy="Run it in a git clone that has the whole history."
    fi
    echo "make compat needs the released version, commit $commit. $remedy" >&2
    exit 1
fi

rm -rf $folder && mkdir -p $folder/source
git archive "$commit" | tar -x -C $folder/source
"${PYTHON:-python3}" -m venv $folder/venv
$folder/venv/bin/pip install --quiet ./$folder/source
touch $folder/installed # last, so that an install that was cut short is done again
