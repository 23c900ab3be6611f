#!/usr/bin/env bash
# A real Slurm (slurmctld, slurmdbd, one slurmd per node) with fake GPUs, on loopback. Needs root.
#   slurm.sh up DIR && . DIR/env        slurm.sh down DIR
# Every `up` makes a fresh cluster. NODES (4), GPUS (8) and PORT (16800 and up) may be set.
# Users: root, daemon, games, nobody. Accounts: vision, nlp, infra. Node gpu0N is in rackN.
# DIR must be reachable by all users.
set -euo pipefail
NODES=${NODES:-4} GPUS=${GPUS:-8} PORT=${PORT:-16800}

. "$(dirname "$0")/common.sh"

all_idle() { [ "$(sinfo -h -p gpu -t idle -o '%D %t')" = "$NODES idle" ]; }
no_jobs() { [ -z "$(squeue -h)" ]; }

install_programs() {
  need munge slurmctld slurmd slurmdbd slurm-client slurm-wlm-mysql-plugin mariadb-server gcc libc6-dev
}

up() {
  # Slurm cannot be given a bind address: NoInAddrAny binds to whatever the host name resolves to.
  [[ $(getent ahostsv4 "$(hostname)") = 127.* ]] || die "the host name must resolve to loopback"
  claim $(seq "$PORT" $((PORT + 1 + NODES)))
  trap stop_all EXIT
  local source; source=$(realpath "$(dirname "$0")/no_delay.c")
  cd "$DIR"; rm -rf etc db state spool dev jobs
  mkdir -p etc db state spool dev jobs run; chmod 755 . etc spool run; chmod 1777 jobs
  cc -shared -fPIC -o run/no_delay.so "$source"
  local i node host; host=$(hostname -s)

  (umask 077; head -c 128 /dev/urandom >etc/munge.key)
  start munged munged -F --force --socket="$DIR/run/munge" --key-file="$DIR/etc/munge.key" \
    --pid-file="$DIR/run/munged.pid" --seed-file="$DIR/run/munged.seed" --origin=127.0.0.1

  local db=(--no-defaults --user=root --datadir="$DIR/db" --innodb-log-file-size=16M
    --innodb-flush-log-at-trx-commit=0 --innodb-lock-wait-timeout=900 --character-set-server=utf8mb4)
  mariadb-install-db "${db[@]}" --skip-test-db --skip-name-resolve >log/db-install.log 2>&1
  start mariadb mariadbd "${db[@]}" --skip-networking --socket="$DIR/run/db" --pid-file="$DIR/run/db.pid"
  await MariaDB mariadb --no-defaults -S "$DIR/run/db" -e 'select 1'

  install -m 600 /dev/stdin etc/slurmdbd.conf <<END
AuthType=auth/munge
AuthInfo=socket=$DIR/run/munge
CommunicationParameters=NoInAddrAny
DbdHost=localhost
DbdPort=$((PORT + 1))
SlurmUser=root
PidFile=$DIR/run/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=root
END
  cat >etc/slurm.conf <<END
ClusterName=rig
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$PORT
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$DIR/run/munge,cred_expire=5
StateSaveLocation=$DIR/state
SlurmdSpoolDir=$DIR/spool/%n
SlurmctldPidFile=$DIR/run/slurmctld.pid
SlurmdPidFile=$DIR/run/slurmd-%n.pid
SlurmdLogFile=$DIR/log/%n.log
SlurmdParameters=config_overrides
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
ReturnToService=2
KillWait=2
GresTypes=gpu
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=1000
SchedulerType=sched/backfill
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1,bf_resolution=1
TopologyPlugin=topology/tree
PriorityType=priority/basic
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort=$((PORT + 1))
AccountingStoragePass=$DIR/run/munge
AccountingStorageTRES=gres/gpu,gres/gpu:h100
AccountingStorageEnforce=associations,limits,qos
AccountingStoreFlags=job_comment
PartitionName=gpu Nodes=ALL Default=YES MaxTime=INFINITE State=UP
END
  for i in $(seq "$NODES"); do
    printf 'NodeName=gpu%02d NodeHostname=%s NodeAddr=127.0.0.1 Port=%d CPUs=64 Sockets=2 CoresPerSocket=32 RealMemory=512000 Gres=gpu:h100:%d\n' \
      "$i" "$host" $((PORT + 1 + i)) "$GPUS"
  done >>etc/slurm.conf
  for i in $(seq 0 $((GPUS - 1))); do
    ln -s /dev/null "dev/nvidia$i"; echo "Name=gpu Type=h100 File=$DIR/dev/nvidia$i"
  done >etc/gres.conf
  for i in $(seq "$NODES"); do printf 'SwitchName=rack%d Nodes=gpu%02d\n' "$i" "$i"; done >etc/topology.conf
  echo "SwitchName=spine Switches=rack[1-$NODES]" >>etc/topology.conf
  chmod 644 etc/slurm.conf etc/gres.conf etc/topology.conf
  export SLURM_CONF=$DIR/etc/slurm.conf

  start slurmdbd env MYSQL_UNIX_PORT="$DIR/run/db" LD_PRELOAD="$DIR/run/no_delay.so" slurmdbd -D
  await slurmdbd sacctmgr -n show cluster
  { sacctmgr -i add cluster rig
    sacctmgr -i add account vision,nlp,infra
    sacctmgr -i add user daemon,games,nobody,root account=vision,nlp,infra
  } >log/sacctmgr.log
  start slurmctld slurmctld -D
  await slurmctld scontrol ping
  for node in $(seq -f 'gpu%02g' "$NODES"); do start "slurmd-$node" slurmd -D -N "$node"; done
  await "idle nodes" all_idle
  printf 'export SLURM_CONF=%s SLURM_RIG_JOBS=%s\n' "$SLURM_CONF" "$DIR/jobs" >env
  trap - EXIT
}

down() {
  # Jobs outlive slurmd, so cancel them first.
  export SLURM_CONF=$DIR/etc/slurm.conf
  if [ -f "$DIR/env" ] && scontrol ping >/dev/null 2>&1; then
    squeue -h -o %F | sort -u | xargs -r scancel || true
    (await "jobs to end" no_jobs) || true
  fi
  stop_all
}

main "$@"
