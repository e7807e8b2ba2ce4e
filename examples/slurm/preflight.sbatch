#!/bin/bash
# Check the job's nodes, then run the given command once on each good one.
#
#   sbatch --nodes=16 preflight.sbatch ./train.sh                stops if any node is bad
#   MIN_NODES=14 sbatch --nodes=16 preflight.sbatch ./train.sh   goes on while 14 are good
#
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --no-kill
set -u

report=nodecheck-$SLURM_JOB_ID
nodecheck run --transport slurm --output "$report.json" --good-hosts "$report.good"
[[ $? == 2 ]] && exit 2 # bad usage: nothing was checked

mapfile -t good <"$report.good"
needed=${MIN_NODES:-$SLURM_JOB_NUM_NODES}
if ((${#good[@]} < needed)); then
    echo "Stopping: ${#good[@]} good nodes, $needed needed." >&2
    exit 1
fi

nodes=$(IFS=, && echo "${good[*]}")
exec srun --nodelist="$nodes" --nodes="${#good[@]}" --ntasks="${#good[@]}" "$@"
