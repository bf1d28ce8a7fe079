# shellcheck shell=bash

# Runs a command until it succeeds, for what announces itself in no other way. Only a test that has failed waits long.
eventually() {
  local deadline=$((SECONDS + 90))
  until "$@"; do
    if ((SECONDS > deadline)); then
      echo "it never happened: $*" >&2
      return 1
    fi
    sleep 0.2
  done
}
