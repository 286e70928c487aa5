#!/usr/bin/env bash
# A real Slurm cluster with fake GPUs, on loopback. Debian 12 (Slurm 22.05) or 13 (24.11), as root.
#   eval "$(slurm-lab.sh up DIR)"   start it; stdout holds only the exports
#   slurm-lab.sh down DIR           cancel its jobs, end the PIDs that `up` recorded
# DIR: new or empty, a short path, reachable by all users. Remove it after `down`.
# LAB_PORT: first of 20 ports (default 16810).  LAB_SEED=0: no jobs, drains or reservations.
# LAB_MORE=1: three more nodes, with two threads a core, a disk and other GRES.
# LAB_CONF: further lines for slurm.conf.
# Stock accounts play the people: games, news, mail submit jobs; nobody is the bot.
set -euo pipefail
die() { echo "slurm-lab: $*" >&2; exit 1; }
[[ $# == 2 && $1 =~ ^(up|down)$ ]] || die "usage: $0 up|down DIR"
[[ $EUID == 0 ]] || die "run as root"
D=$(realpath -m "$2") P=${LAB_PORT:-16810}
export SLURM_CONF=$D/slurm.conf PATH=$PATH:/usr/sbin
unset SLURM_JWT
if [[ $(slurmd -V) == *" 22.05."* ]]; then API=v0.0.38 REST_PLUGINS=v0.0.38,dbv0.0.38; else API=v0.0.42 REST_PLUGINS=slurmctld,slurmdbd; fi

born() { awk '$3 != "Z" {print $22}' "/proc/$1/stat" 2>/dev/null || true; } # guards against PID reuse
start() { # NAME COMMAND...   Slurm binds to the hostname's address, hence the private hostname.
  local name=$1; shift
  setsid unshare --uts sh -c 'hostname localhost && exec "$@"' sh "$@" </dev/null &>"$D/log/$name.log" 3>&- &
  echo "$! $(born $!) $name" >>"$D/pids"
}
await() { # SHELL-TEST
  local end=$((SECONDS + 30))
  until eval "$1" &>"$D/log/await.log"; do ((SECONDS < end)) || die "timed out on: $1 (see $D/log)"; sleep 0.2; done
}
job() { # USER NAME SBATCH-OPTION...
  setpriv --reuid "$1" --regid "$(id -g "$1")" --clear-groups \
    sbatch --parsable -J "$2" -D / -o /dev/null -t 8:00:00 "${@:3}" --wrap 'exec sleep 28800'
}

configure() {
  mkdir -p "$D"/{log,state,spool,dev,run}
  touch "$D"/dev/nvidia{0..7}
  (umask 077; head -c 128 /dev/urandom >"$D/munge.key"; head -c 32 /dev/urandom >"$D/jwt.key"; touch "$D/slurmdbd.conf")
  local shared="AuthInfo=socket=$D/run/munge
AuthAltTypes=auth/jwt
AuthAltParameters=jwt_key=$D/jwt.key
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root"
  cat >"$D/slurmdbd.conf" <<END
$shared
DbdHost=localhost
DbdPort=$((P + 1))
PidFile=$D/run/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort=$((P + 2))
StorageUser=slurm
StoragePass=$DB_PASS
END
  local threaded="NodeName=l40-[01-03] NodeHostname=localhost Port=[$((P + 16))-$((P + 18))] CoresPerSocket=8 ThreadsPerCore=2"
  threaded+=" RealMemory=128000 TmpDisk=100000 Gres=gpu:l40:4,nic:2,scratch:100G Features=ada"
  cat >"$SLURM_CONF" <<END
$shared
ClusterName=lab
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$P
SlurmctldPidFile=$D/run/slurmctld.pid
SlurmdPidFile=$D/run/%n.pid
SlurmdSpoolDir=$D/spool/%n
StateSaveLocation=$D/state
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=1000
SchedulerParameters=sched_interval=1,bf_interval=1,batch_sched_delay=0
Licenses=solver:3
TopologyPlugin=topology/tree
GresTypes=gpu,shard${LAB_MORE:+,nic,scratch}
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort=$((P + 1))
AccountingStoragePass=$D/run/munge
AccountingStorageEnforce=associations,limits,qos
AccountingStorageTRES=gres/gpu,gres/gpu:a100,gres/gpu:h100,gres/shard${LAB_MORE:+,gres/nic}
NodeName=DEFAULT Sockets=2 CoresPerSocket=16 ThreadsPerCore=1 RealMemory=256000
NodeName=a100-[01-05] NodeHostname=localhost Port=[$((P + 4))-$((P + 8))] Gres=gpu:a100:4 Features=ampere,ib
NodeName=h100-[01-03] NodeHostname=localhost Port=[$((P + 9))-$((P + 11))] Gres=gpu:h100:8 Features=hopper,ib
NodeName=mig-01 NodeHostname=localhost Port=$((P + 12)) Gres=gpu:1g.10gb:4,gpu:3g.40gb:1
NodeName=shard-01 NodeHostname=localhost Port=$((P + 13)) Gres=gpu:t4:2,shard:8
NodeName=plain-01 NodeHostname=localhost Port=$((P + 14)) Gres=gpu:2
NodeName=cpu-01 NodeHostname=localhost Port=$((P + 15))
${LAB_MORE:+$threaded}
PartitionName=DEFAULT MaxTime=7-0 State=UP
PartitionName=a100 Nodes=a100-[01-05]
PartitionName=h100 Nodes=h100-[01-03]
PartitionName=small Nodes=mig-01,shard-01,plain-01
PartitionName=all Nodes=ALL Default=YES
${LAB_CONF:-}
END
  [[ $API == v0.0.38 ]] || echo CgroupPlugin=disabled >"$D/cgroup.conf"
  cat >"$D/topology.conf" <<END
SwitchName=left Nodes=a100-[01-03],h100-01,mig-01,shard-01
SwitchName=right Nodes=a100-[04-05],h100-[02-03],plain-01,cpu-01${LAB_MORE:+,l40-[01-03]}
SwitchName=top Switches=left,right
END
  cat >"$D/gres.conf" <<END
NodeName=a100-[01-05] Name=gpu Type=a100 File=$D/dev/nvidia[0-3]
NodeName=h100-[01-03] Name=gpu Type=h100 File=$D/dev/nvidia[0-3] Cores=0-15
NodeName=h100-[01-03] Name=gpu Type=h100 File=$D/dev/nvidia[4-7] Cores=16-31
NodeName=mig-01 Name=gpu Type=1g.10gb File=$D/dev/nvidia[0-3]
NodeName=mig-01 Name=gpu Type=3g.40gb File=$D/dev/nvidia4
NodeName=shard-01 Name=gpu Type=t4 File=$D/dev/nvidia[0-1]
NodeName=shard-01 Name=shard Count=8
NodeName=plain-01 Name=gpu File=$D/dev/nvidia[0-1]
END
  [[ -z ${LAB_MORE:-} ]] || cat >>"$D/gres.conf" <<END
NodeName=l40-[01-03] Name=gpu Type=l40 File=$D/dev/nvidia[0-3]
NodeName=l40-[01-03] Name=nic Count=2 Flags=CountOnly
NodeName=l40-[01-03] Name=scratch Count=100G Flags=CountOnly
END
}

seed() { # 53 GPUs, 20 allocated; 8 running jobs; 7 pending records, their reasons in the comments
  scontrol update nodename=a100-05 state=down reason='PSU failed, ticket=42'
  scontrol create reservation reservationname=course nodes=h100-03 users=mail starttime=now duration=2-0
  scontrol create reservation reservationname=firmware nodes=a100-04 users=root flags=maint starttime=now+2hours duration=4:00:00
  local first; first=$(job games train -w a100-01 --gres=gpu:a100:3)
  job news cpu-heavy -w a100-02 --gres=gpu:1 -c 32 # strands 3 GPUs
  job news on-drain -w a100-03 --gpus=1
  job mail multi-node -w 'h100-[01-02]' -N 2 --gpus-per-node=5
  job games capped-1 -w mig-01 -q capped --gres=gpu:1g.10gb:2
  job news notebook -w shard-01 --gres=shard:3
  job mail per-task -w plain-01 -n 2 --gpus-per-task=1
  job news sweep -w mig-01 --array=1-10%1 --gres=gpu:1g.10gb:1 # the rest: JobArrayTaskLimit
  await '[[ $(squeue -h -t R | wc -l) == 8 ]]'
  scontrol update nodename=a100-03 state=drain reason='Xid 79 on GPU 2'
  job mail big -p h100 --gres=gpu:h100:8                  # Resources
  job news behind-big -p h100 --gres=gpu:h100:8           # Priority
  job games capped-2 -p small -q capped --gres=gpu:1      # QOSMaxGRESPerUser
  job games eval -d "afterok:$first" --gres=gpu:1         # Dependency
  job news held --hold --gres=gpu:1                       # JobHeldUser
  job games too-long -p a100 -w a100-04 --gres=gpu:a100:4 # ReqNodeNotAvail (maintenance)
  await '! squeue -h -t PD -o %r | grep -x None'
}

up() {
  [[ -z $(ls -A "$D" 2>/dev/null) ]] || die "$D is not empty"
  exec 3>&1 >&2
  umask 022
  DB_PASS=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
  configure
  trap '(($? == 0)) || down' EXIT
  start munged munged -F -f --socket="$D/run/munge" --key-file="$D/munge.key" \
    --pid-file="$D/run/munged.pid" --seed-file="$D/run/munged.seed"
  local db=(--no-defaults --datadir="$D/db" --user=root --skip-name-resolve --innodb-log-file-size=16M --innodb-flush-log-at-trx-commit=0)
  mariadb-install-db "${db[@]}" --skip-test-db &>"$D/log/db-install.log"
  start mariadbd mariadbd "${db[@]}" --bind-address=127.0.0.1 --port=$((P + 2)) --socket="$D/run/db"
  await 'mariadb-admin --no-defaults -S "$D/run/db" ping'
  mariadb --no-defaults -S "$D/run/db" <<<"GRANT ALL ON slurm_acct_db.* TO slurm@'127.0.0.1' IDENTIFIED BY '$DB_PASS'"
  start slurmdbd slurmdbd -D
  await 'sacctmgr -n list cluster'
  start slurmctld slurmctld -D # registers the cluster and the gres/gpu TRES, which the limits need
  await 'scontrol show partition all'
  {
    sacctmgr -i add qos capped MaxTRESPerUser=gres/gpu=2
    sacctmgr -i add account vision,nlp
    sacctmgr -i modify account nlp set GrpTRES=gres/gpu=24
    sacctmgr -i add user games,news,nobody account=vision qos=normal,capped defaultqos=normal
    sacctmgr -i add user mail account=nlp
  } >"$D/log/sacctmgr.log"
  for node in $(sinfo -hN -p all -o %N); do start "$node" slurmd -D -N "$node"; done
  start slurmrestd setpriv --reuid nobody --regid nogroup --clear-groups env SLURM_JWT=daemon \
    slurmrestd -a rest_auth/jwt -s "$REST_PLUGINS" "127.0.0.1:$((P + 3))"
  await '[[ $(sinfo -h -p all -o %T) == idle ]]'
  local url=http://127.0.0.1:$((P + 3)) token
  token=$(scontrol token username=nobody lifespan=86400); token=${token#SLURM_JWT=}
  await 'curl -f --noproxy "*" -H "X-SLURM-USER-NAME: nobody" -H "X-SLURM-USER-TOKEN: $token" $url/slurm/$API/ping'
  [[ ${LAB_SEED:-1} == 0 ]] || seed >"$D/log/seed.log"
  # Not named SLURM_JWT: that variable would switch every Slurm command to this token.
  printf 'export SLURM_CONF=%q SLURM_REST_URL=%q SLURM_REST_USER=nobody SLURM_REST_TOKEN=%q SLURM_REST_API=%q\n' \
    "$SLURM_CONF" "$url" "$token" "$API" | tee "$D/env" >&3
}

down() {
  [[ -f $D/pids ]] || die "nothing recorded in $D"
  local pid stamp name
  if read -r pid stamp name < <(grep slurmctld "$D/pids") && [[ $(born "$pid") == "$stamp" ]]; then
    timeout 10 squeue -ah -o %F | sort -u | xargs -r timeout 10 scancel || true # jobs outlive slurmd otherwise
    (await '[[ -z $(squeue -ah) ]]') || true
  fi
  while read -r pid stamp name; do
    [[ $(born "$pid") == "$stamp" ]] || continue
    kill "$pid"
    for _ in {1..200}; do [[ $(born "$pid") == "$stamp" ]] || continue 2; sleep 0.05; done
    kill -KILL "$pid" || true
  done < <(tac "$D/pids")
  rm "$D/pids"
}

"$1"
