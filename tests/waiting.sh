# shellcheck shell=bash
# How the stories in shell scripts show their progress, and wait.

say() { printf '%4d s  %s\n' "$SECONDS" "$1"; }

# within SECONDS COMMAND...: waits until the command succeeds.
within() {
    local deadline=$((SECONDS + $1))
    until "${@:2}"; do
        ((SECONDS < deadline)) || { echo "FAILED: not within $1 s: ${*:2}"; exit 1; }
        sleep 0.5
    done
}
