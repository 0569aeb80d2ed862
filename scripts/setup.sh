# shellcheck shell=bash
# Sourced by scripts/gate and scripts/test. It prints to standard error only, so that the output
# of `scripts/gate ... --json` stays one document.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
torch_cpu='torch==2.13.0+cpu'

say() { echo "set-up: $*" >&2; }

have() { PATH=$PATH:/usr/sbin command -v "$1" >/dev/null; }

# Takes PROGRAM:PACKAGE pairs, and installs the Debian package of each program that is missing.
install_missing() {
    local pair packages=() as_root=()
    for pair in "$@"; do
        have "${pair%%:*}" || packages+=("${pair##*:}")
    done
    ((${#packages[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    if ! have apt-get || ! have "${as_root[0]:-apt-get}"; then
        say "these are missing, and cannot be installed from here: ${packages[*]}"
        return 1
    fi
    say "installing Debian packages: ${packages[*]}"
    "${as_root[@]}" apt-get update -qq >&2 &&
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
            apt-get install -y -qq --no-install-recommends "${packages[@]}" >&2
}

install_slurm() {
    install_missing slurmctld:slurmctld slurmd:slurmd sbatch:slurm-client munged:munge
}

make_venv() {
    [[ -x $venv/bin/pip ]] && return
    install_missing python3:python3
    if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        say "the gate needs Python 3.11 or newer as python3"
        return 1
    fi
    python3 -c 'import ensurepip' 2>/dev/null || install_missing ensurepip:python3-venv
    say "making the virtual environment $venv"
    python3 -m venv "$venv"
}

pip_install() {
    local output
    output=$("$venv/bin/pip" install --quiet --disable-pip-version-check "$@" 2>&1) && return
    echo "$output" >&2
    return 1
}

# Takes the extras to install. It does nothing while pyproject.toml is as it was.
install_gate() {
    local stamp=$venv/installed-$1
    cmp -s "$root/pyproject.toml" "$stamp" && return
    make_venv
    # Asked for by a range, pip would take a CUDA build of several gigabytes.
    say "installing the CPU build of torch"
    pip_install "$torch_cpu" 2>/dev/null ||
        pip_install "$torch_cpu" --index-url https://download.pytorch.org/whl/cpu || return
    say "installing the gate with its extras: $1"
    pip_install --editable "${root}[$1]" || return
    # As pip does for a wheel: where Python may not cache bytecode, every start would compile.
    "$venv/bin/python" -m compileall -q "$root/gate" >&2
    cp "$root/pyproject.toml" "$stamp"
}
