# Launches the baseline and the candidate in turn on the same nodes. See README.md.
# Usage: sbatch [OPTION...] reproduce.sbatch [VARIANT...]

fail() { echo "reproduce: $*" >&2 && exit 2; }

[[ -n ${SLURM_JOB_ID:-} ]] || fail "give this script to sbatch, or run it in an allocation"
# Slurm runs a copy of this script, so the folder is found by the path that was submitted.
submitted=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's|^ *Command=\(.*\)/reproduce\.sbatch.*|\1|p')
for FOLDER in "$(dirname "$0")" "$submitted" "$PWD" "${SLURM_SUBMIT_DIR:-}"; do
    [[ ! -e $FOLDER/settings.sh || ! -d $FOLDER/launches ]] || break
done
[[ -d $FOLDER/launches ]] || fail "cannot find the folder: submit this script from within it"
FOLDER=$(cd "$FOLDER" && pwd)
export FOLDER
source "$FOLDER/settings.sh"

(($# == 0)) || VARIANTS=("$@")
for variant in "${VARIANTS[@]}"; do
    [[ -e $FOLDER/launches/$variant-baseline.sh ]] ||
        fail "there is no variant $variant, but: ${ALL_VARIANTS[*]}"
done
for name in "${REQUIRED[@]}"; do
    [[ -n ${!name:-} ]] || fail "export $name before sbatch: README.md says what it is"
done
for name in "${SECRETS[@]}"; do
    [[ -n ${!name:-} ]] || echo "reproduce: $name is not set, and the workload may need it" >&2
done
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n "$NODES")
((${#nodes[@]} == NODES)) || fail "the launches need $NODES nodes, and the job has ${#nodes[@]}"
all=$FOLDER/results/$SLURM_JOB_ID
mkdir -p "$all" || fail "cannot write into $FOLDER"

# These would give a step only a part of each node.
unset $(compgen -e | grep -xE "$SHAPE_A_STEP")
where=(--export=ALL "--nodelist=$(IFS=, && echo "${nodes[*]}")")
on_each_node() { srun "${ONE_TASK_A_NODE[@]}" "${where[@]}" "$@"; }

export SHARED=${SHARED_SCRATCH:-$all}/shared-$SLURM_JOB_ID
clear_up() {
    rm -rf "$SHARED"
    on_each_node bash -c 'rm -rf "$0-$SLURMD_NODENAME"' "$NODE_SCRATCH/reproduce-$UID-$SLURM_JOB_ID"
}
trap clear_up EXIT
# On root-squashed NFS, a container's root is nobody.
mkdir -p "$SHARED" && mkdir -p -m 777 "$SHARED"/cache-{baseline,candidate} || exit 2

for side in baseline candidate; do
    [[ -e $FOLDER/launches/get-$side-image.sh ]] || continue
    get=(bash "$FOLDER/launches/get-$side-image.sh")
    # The first node goes alone: it may be fetching a file for all.
    { "${get[@]}" && on_each_node "${get[@]}"; } || fail "cannot get the $side's image"
done

MASTER_ADDR=$(sinfo --noheader --Node --format=%o --nodes="${nodes[0]}" | head -n 1)
if [[ -n $INTERFACE ]]; then
    MASTER_ADDR=$(ip -4 -o address show dev "$INTERFACE" | sed -n '1s|.* inet \([0-9.]*\).*|\1|p')
    [[ -n $MASTER_ADDR ]] || fail "$INTERFACE has no IPv4 address: set INTERFACE in settings.sh"
fi
export MASTER_ADDR=${MASTER_ADDR:-$(uname -n)}

launch() {
    local variant=$1 side=$2 name began=$SECONDS
    printf -v name %02d-%s-%s $((++number)) "$variant" "$side"
    export RESULTS=$all/$name LAUNCH_SHARED=$SHARED/$name MASTER_PORT=$((24000 + RANDOM % 8000))
    mkdir -p "$RESULTS/output" && mkdir -p -m 777 "$LAUNCH_SHARED"
    echo "== $name"
    if ((${#BEFORE_LAUNCH[@]})); then
        on_each_node "${BEFORE_LAUNCH[@]}" || fail "BEFORE_LAUNCH fails: see settings.sh"
    fi
    srun "${SRUN[@]}" "${where[@]}" --label bash "$FOLDER/launches/$variant-$side.sh" 2>&1 </dev/null |
        tee "$RESULTS/log"
    ((PIPESTATUS[0] == 0)) || touch "$RESULTS/failed"
    if [[ -n $FIGURES_IN ]]; then
        cp -R "$LAUNCH_SHARED" "$RESULTS/shared"
        cat "$LAUNCH_SHARED"/$FIGURES_IN | tee -a "$RESULTS/log"
    fi
    summarise "$name" "$side" $((SECONDS - began)) >>"$all/summary"
}

summarise() {
    local outcome=ended hash path whose hashes="${2^^}_HASHES"
    if [[ -e $RESULTS/failed ]] || grep -qsvx 0 "$RESULTS"/task-*/status; then
        outcome=FAILED status=1
    fi
    echo "$1: $outcome after $3 s"
    sort -u "$RESULTS"/task-*/debug/hashes 2>/dev/null | while read -r _ _ _ hash path; do
        [[ ${!hashes} == *$hash* ]] && whose="the $2's" || whose="NOT the $2's"
        echo "    loaded $whose library at $path (${hash:0:12})"
    done
    if [[ $outcome == FAILED ]]; then
        quote_lines .
    else
        { [[ -n $STEP_FIGURE ]] && median_step; } || own_figures || quote_lines "$FIGURE_LINES"
    fi
}

# The last matches of the workload's own patterns, and the end of each of its result files.
own_figures() {
    local pattern name file
    {
        for pattern in "${PATTERNS[@]}"; do
            sed -e 's/\x1b\[[0-9;]*m//g' -e 's/^ *[0-9]*: //' "$RESULTS/log" | tr '\r' '\n' |
                grep -aP -e "$pattern" | tail -n 3
        done
        for name in "${RESULT_FILES[@]}"; do
            for file in "$RESULTS"/{,task-*/}output/$name; do
                [[ ! -f $file ]] || { echo "${file#"$RESULTS"/}:" && tail -n 20 "$file" && echo; }
            done
        done
    } | cut -c 1-300 | sed -n 's/^./    &/p' | grep -a .
}

plain_log() { sed -e 's/\x1b\[[0-9;]*m//g' -e '/^srun: .*cpu binding/d' "$RESULTS/log" | tr -s ' '; }

quote_lines() { plain_log | grep -aE "$1" | tail -n 8 | cut -c 1-300 | sed 's/^/    /'; }

# The first half of the steps is left out, as warm-up.
median_step() {
    local steps count
    mapfile -t steps < <(plain_log | grep -aoE "${STEP_FIGURE}[0-9][0-9,.]*" | tr -d ,)
    ((count = (${#steps[@]} + 1) / 2)) || return
    printf '%s\n' "${steps[@]: -count}" | sort -t : -k 2 -g |
        sed -n "$(((count + 1) / 2))s/.*/    &, the median of the last $count steps/p"
}

number=0 status=0
for variant in "${VARIANTS[@]}"; do
    for ((pair = 0; pair < PAIRS; pair++)); do
        # Each side goes first in turn, since a first launch is cold.
        ((pair % 2)) && sides=(candidate baseline) || sides=(baseline candidate)
        for side in "${sides[@]}"; do launch "$variant" "$side"; done
    done
done
echo "== Summary. The logs are in $all"
cat "$all/summary"
exit "$status"
