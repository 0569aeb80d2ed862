# shellcheck shell=bash
# What every script in launches/ starts with: a fresh folder on the node, and `run_task`.
set -e
source "$FOLDER/settings.sh"

name=reproduce-$SLURM_JOB_ID-$SLURM_STEP_ID-$SLURM_PROCID
node_rank=$((SLURM_PROCID / TASKS_PER_NODE))
gid=$(id -g)
scratch=$NODE_SCRATCH/reproduce-$UID-$SLURM_JOB_ID-$SLURMD_NODENAME
task=$scratch/$name
control=$task/control
files=$task/work/run_directory
own=$RESULTS/task-$SLURM_PROCID

# A task that exits badly would have Slurm kill the others before they have cleared up.
finish() {
    local status=$?
    trap '' TERM INT HUP
    set +e
    echo "$status" >"$own/status"
    ((status == 0)) || touch "$RESULTS/failed"
    # A model of MAD leaves its results in its folder, or above it.
    for result in "${RESULT_FILES[@]}"; do
        for result in "$task"/work/$result "$files"/$result; do
            [[ ! $result -nt $control/started ]] || cp "$result" "$task/work/output"
        done
    done
    cp -R "$control/debug" "$task/work/output" "$own" 2>/dev/null
    cd / && chmod -R u+rwX "$task" 2>/dev/null
    rm -rf "$task"
    exit 0
}
mkdir -p "$own"
trap finish EXIT
trap 'stopped="the job was ended"' TERM INT HUP
# A job that was cancelled had no time to clear up.
find "$NODE_SCRATCH" -maxdepth 1 -regex ".*/reproduce-$UID-[0-9]+-$SLURMD_NODENAME" -user "$UID" -mtime +0 \
    -exec rm -rf {} + 2>/dev/null || true
(umask 077 && mkdir -p "$scratch")
mkdir -p "$control/debug" "$task/work/output"
touch "$control/mapped" "$control/debug/hashes"
cp -R "$FOLDER/files" "$files"
for file in "${!LARGE_FILES[@]}"; do
    [[ ! -e ${LARGE_FILES[$file]} ]] || ln -s "${LARGE_FILES[$file]}" "$files/$file"
done
for file in "${!PRIVATE_FILES[@]}"; do
    [[ -e $files/$file || ! -r ${PRIVATE_FILES[$file]} ]] || cp "${PRIVATE_FILES[$file]}" "$files/$file"
done
# Podman fails on the variables of a login session that this node does not have.
[[ -z ${XDG_RUNTIME_DIR:-} || -w $XDG_RUNTIME_DIR ]] || unset XDG_RUNTIME_DIR DBUS_SESSION_BUS_ADDRESS
[[ ! -d $FOLDER/python ]] || export PYTHONPATH=$FOLDER/python${PYTHONPATH:+:$PYTHONPATH}

# Runs the command until it ends, time is up, or another task has failed. A container ends itself
# when the heartbeat stops, since Slurm cannot reach one that belongs to Docker's daemon.
run_task() {
    local child tick=0 last_tick=
    cd "$files"
    touch "$control/started"
    setsid "$@" 2>&1 &
    child=$!
    set +e
    while kill -0 "$child" 2>/dev/null; do
        echo $((++tick)) >"$control/heartbeat"
        sleep 0.2
        ((SECONDS < LAUNCH_SECONDS)) || stopped="it did not end in LAUNCH_SECONDS"
        if [[ $STOP_WITH_OTHERS == yes && -e $RESULTS/failed ]]; then
            ((tick < ${last_tick:=$((tick + 25))})) || stopped="another task has failed"
        fi
        [[ -z ${stopped:-} ]] || break
    done
    if [[ -n ${stopped:-} ]]; then
        echo "reproduce: this task is stopped, since $stopped"
        kill -TERM -- "-$child" 2>/dev/null
        for _ in {1..100}; do kill -0 "$child" 2>/dev/null && sleep 0.2; done
    fi
    kill -KILL -- "-$child" 2>/dev/null
    wait "$child"
}

# Prints the names of the exported variables that match any of the patterns.
set_variables() {
    local variable pattern
    for variable in $(compgen -e); do
        for pattern; do
            # shellcheck disable=SC2053
            if [[ $variable == $pattern ]]; then echo "$variable" && break; fi
        done
    done
}

# An option of a container is repeated for each line of one of these lists.

list_passed() { [[ -z $passed ]] || echo "$passed"; }

list_groups() { id -G | tr ' ' '\n'; }

list_pmix() { [[ -z ${PMIX_SERVER_TMPDIR:-} ]] || echo "$PMIX_SERVER_TMPDIR"; }

list_large() {
    local path
    for path in "${LARGE_FILES[@]}"; do [[ ! -e $path ]] || echo "$path"; done
}

# The node's own RDMA libraries, and where the container gets each: an image's provider often
# does not match the host's driver. They are sought below $1, by default the node's root.
list_verbs() {
    local root=${1:-} folder file target provider= image=/usr/lib/x86_64-linux-gnu
    for folder in "$root"/usr/{lib/x86_64-linux-gnu,lib64}; do
        [[ ! -e $folder/libibverbs.so.1 ]] || break
    done
    for target in "$folder"{/libibverbs,} "$root"/usr/local/lib{,64,/x86_64-linux-gnu}; do
        for file in "$target/lib$VERBS_DRIVER"-rdmav*.so; do
            [[ -n $provider || ! -e $file ]] || provider=$file
        done
    done
    [[ -n $provider ]] || echo "reproduce: this node has no RDMA provider for $VERBS_DRIVER" >&2
    {
        for file in libibverbs.so.1 libibumad.so.3 "${VERBS_LIBRARIES[@]}"; do
            echo "$folder/$file $image/$file"
        done
        for file in "$folder/libibverbs" "$root/etc/libibverbs.d"; do echo "$file ${file#"$root"}"; done
        if [[ $provider != "$folder"/libibverbs/* ]]; then
            echo "$provider $image/${provider##*/}"
        elif [[ -L $provider ]]; then
            file=$(cd "${provider%/*}" && realpath -s "$(readlink "$provider")")
            [[ ${file%/*} == "${provider%/*}" ]] || echo "$file ${file#"$root"}"
        fi
    } | while read -r file target; do
        [[ -z $target || ! -e $file || " ${MOUNTED[*]} " == *" $target "* ]] || echo "$file $target"
    done
}
