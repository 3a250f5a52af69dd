# shellcheck shell=bash
# What the stories in network namespaces share. It makes a namespace for each of `hosts`.

# shellcheck source=tests/waiting.sh
source "$(dirname "$0")/waiting.sh"

: "${hosts:?}"
waypost=$(realpath "${1:?give the path of the waypost program}")
work=$(mktemp -d)
prefix=waypost-$$
started=()
sent=0

clean_up() {
    local status=$?
    ((${#started[@]} == 0)) || kill "${started[@]}" 2>/dev/null || true
    wait
    for host in "${hosts[@]}"; do ip netns delete "$prefix-$host" 2>/dev/null || true; done
    ((status == 0)) || tail -n 20 "$work"/*.log
    rm -rf "$work"
}
trap clean_up EXIT

on() { ip netns exec "$prefix-$1" "${@:2}"; }
node() { "$waypost" --data "$work/$1" "${@:2}"; }

# start HOST LOG COMMAND...: in the background, with an input that never ends.
start() {
    ip netns exec "$prefix-$1" "${@:3}" <>"$work/input" >"$work/$2.log" 2>&1 &
    started+=($!)
}

# send FROM TO COUNT [OPTION...]: the next numbered messages, of 200 bytes.
send() {
    seq -f '%0200.0f' $((sent + 1)) $((sent + $3)) >"$work/expected"
    sent=$((sent + $3))
    node "$1" send "net.msmq://$2/private/orders" --lines "${@:4}" <"$work/expected" >/dev/null 2>&1
}

# expect HOST SECONDS: exactly what was last sent arrives, in order.
expect() {
    node "$1" receive orders --count "$(wc -l <"$work/expected")" --wait "$2s" >"$work/received"
    node "$1" receive orders --all >>"$work/received" 2>/dev/null || (($? == 3))
    cmp "$work/expected" "$work/received"
}

# drop HOST HOOK RULE, and later: pass HOST
drop() {
    on "$1" nft "add table ip fault; add chain ip fault $2 { type filter hook $2 priority -10; };
                 add rule ip fault $2 $3 drop"
}
pass() { on "$1" nft delete table ip fault; }

# cable HOST DEVICE HOST DEVICE
cable() {
    ip -n "$prefix-$1" link add "$2" type veth peer name "$4" netns "$prefix-$3"
    on "$1" ip link set "$2" up
    on "$3" ip link set "$4" up
}

# serve HOST OPTION...
serve() {
    start "$1" "$1" "$waypost" --data "$work/$1" serve "${@:2}"
    within 30 grep -qs '^ready' "$work/$1.log"
    node "$1" queue create orders --if-missing >/dev/null 2>&1
}

mkfifo "$work/input"
for host in "${hosts[@]}"; do
    ip netns add "$prefix-$host"
    on "$host" ip link set lo up
done
