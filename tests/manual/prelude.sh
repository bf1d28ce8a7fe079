# The start of every page's script, and the helpers for its hidden lines.
set -Eeuo pipefail
trap 'echo "this failed: $BASH_COMMAND" >>~/page.log' ERR

# No command falls back on port 5050, where somebody's own master may be.
export MESOS_MASTER=file://$HOME/master.address
printf '%s\n' fail-with-body no-progress-meter >~/.curlrc
mkdir -p ~/etc

# A master and an agent, whose host is node7.
cluster() {
  mesolith master --work_dir="$HOME/var/master"
  mesolith agent --master="$MESOS_MASTER" --work_dir="$HOME/var/agent" --hostname=node7 \
    --resources='cpus:16;mem:32768;disk:32768'
}

# task ID [LINE]: runs the line in a task, which then waits for the end of the page.
task() {
  mesolith run --master "$MESOS_MASTER" --name "$1" -- sh -c "${2:-}
    exec sleep 600" &
  running "$1"
}

# running ID: waits until that task runs.
running() {
  eventually listed "$1"
}

listed() {
  [[ $(mesolith tasks --state running) == *"$1"* ]]
}

# stop master|agent
stop() {
  local pid
  pid=$(cat ~/"$1".pid)
  kill "$pid"
  eventually test ! -e "/proc/$pid/cwd"
  # The lock goes with the last thread.
  flock "$HOME/var/$1" true
}

# printed TEXT: whether the latest block has printed it.
printed() {
  grep -qF -- "$1" "$output"
}

eventually() {
  until "$@"; do sleep 0.05; done
}
