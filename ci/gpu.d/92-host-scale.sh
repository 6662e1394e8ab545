# shellcheck shell=bash
# Host collectives of 4 and 16 PEs beside the machine's Open MPI. It needs 16 cores, but no GPU.
# At 16 PEs, against the better of OSHMEM and MPI, it fails unless the geometric mean is twice as fast
# and no case takes a quarter longer. The 8-byte broadcast counts only in the mean: ours waits for
# every member, to catch mismatched calls, and theirs does not.

pack() {
    [[ -d $PACK/rocshmem ]] || cargo xtask install --prefix "$PACK/host"
    cp -r benches/sweep.c benches/mpi "$PACK"
}

# Prints the table of a log, with each side's best time.
# shellcheck disable=SC2016
SCALE_TABLE='
    /^== \[/ { side = $2; pes = $4 }
    $5 == "ns" {
        row = sprintf("%2d PEs %-10s%8d B", pes, $1, $2)
        if (!(row in seen)) seen[rows[++count] = row] = pes
        if (!((row, side) in best) || $4 < best[row, side]) best[row, side] = $4
    }
    END {
        printf "%-27s%12s%12s%12s%8s\n", "ns", "oxshmem", "OSHMEM", "MPI", "lead"
        for (i = 1; i <= count; i++) {
            row = rows[i]; ours = best[row, "[oxshmem]"]; a = best[row, "[OSHMEM]"]; b = best[row, "[MPI]"]
            lead = ours ? (a && (!b || a < b) ? a : b) / ours : 0
            printf "%s%12.0f%12.0f%12.0f%8.2f%s\n", row, ours, a, b, lead, lead < 0.95 ? " behind" : ""
            if (seen[row] != most) continue
            if (lead < (row ~ /broadcast +8 B/ ? 0.01 : 0.8)) failed = 1
            if (lead) { logarithms += log(lead); judged++ }
        }
        mean = judged ? exp(logarithms / judged) : 0
        printf "geometric mean of the lead at %d PEs: %.2f\n", most, mean
        exit failed || judged < wanted || mean < 2
    }'

# timed LABEL N_PES LAUNCHER...
timed() {
    echo "== [$1] -n $2"
    # shellcheck disable=SC2086
    timeout -k 1 "$((deadline > SECONDS ? deadline - SECONDS : 1))" "${@:3}" -n "$2" "./sweep-$1" $cases </dev/null ||
        echo "$1 failed on $2 PEs" >&2
}

run() {
    local tree=host most=${SCALE_PES:-16} deadline=$((SECONDS + 24)) n_pes
    local cases="barrier:0 broadcast:8 broadcast:1048576 allreduce:8 allreduce:65536 allreduce:4194304
        fcollect:8 fcollect:65536 alltoall:8 alltoall:65536"
    local peer=(--allow-run-as-root --oversubscribe --use-hwthread-cpus --mca oob_tcp_if_include lo -x SHMEM_SYMMETRIC_HEAP_SIZE=64M)
    ((most <= $(nproc))) || peer+=(--bind-to none --mca mpi_yield_when_idle 1)
    [[ -d $tree ]] || tree=rocshmem
    "$tree/bin/oshcc" -O2 -pthread sweep.c -o sweep-oxshmem &
    oshcc -O2 -pthread sweep.c -o sweep-OSHMEM &
    mpicc -O2 -pthread -Impi sweep.c -o sweep-MPI &
    wait
    for n_pes in "$most" 4 "$most"; do
        # A round that cannot finish would leave the sides unequal.
        ((SECONDS + 6 < deadline)) || break
        timed oxshmem "$n_pes" "$tree/bin/oshrun"
        timed MPI "$n_pes" mpirun "${peer[@]}" --mca osc sm --mca pml ob1 --mca btl vader,self
        timed OSHMEM "$n_pes" oshrun "${peer[@]}" --mca osc ^rdma
    done >host-scale.log
    check 5 awk -v most="$most" -v wanted="$(wc -w <<<"$cases")" -f <(echo "$SCALE_TABLE") host-scale.log
}
