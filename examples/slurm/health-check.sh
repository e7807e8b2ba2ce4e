#!/bin/bash
# Lets slurmd check its own node. In slurm.conf:
#
#   HealthCheckProgram=/etc/slurm/health-check.sh
#   HealthCheckInterval=300
#   HealthCheckNodeState=IDLE,CYCLE
#
# The latest report is left in /run/nodecheck.txt. If the node fails, its last line is the command that drains the
# node. Nothing here runs that command.
set -u

# slurmd gives this script no PATH of yours, and 60 seconds.
nodecheck=/usr/local/bin/nodecheck
report=/run/nodecheck.txt
node=${SLURMD_NODENAME:-$(hostname -s)}

# There is no job here whose settings or binding could be judged.
"$nodecheck" run --level quick --timeout 15 --skip nccl --skip dataloader --skip numa >"$report.new" 2>&1
if [[ $? == 1 ]]; then
    echo "scontrol update NodeName=$node State=DRAIN Reason='nodecheck: see $report'" >>"$report.new"
fi
mv "$report.new" "$report"
