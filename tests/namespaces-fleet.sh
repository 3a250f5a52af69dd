#!/bin/bash
# Runs a small fleet in network namespaces: a relay, a revocation, and a machine's replacement.
#
#     north (192.0.2.2)   -- NAT --+-- hq    (198.51.100.2)
#     south (203.0.113.2) -- NAT --+-- depot (198.51.100.3)
#
# Usage, as root: tests/namespaces-fleet.sh path/to/waypost
# Needs iproute2, nftables and jq. Takes half a minute.
set -euo pipefail

hosts=(internet hq depot north north-nat south south-nat)
# shellcheck source=tests/namespaces-common.sh
source "$(dirname "$0")/namespaces-common.sh"

# plug_in HOST NUMBER
plug_in() {
    cable "$1" outside internet "to-$1"
    on internet ip link set "to-$1" master net
    on "$1" ip address add "198.51.100.$2/24" dev outside
}

# behind_nat HOST SUBNET NUMBER
behind_nat() {
    plug_in "$1-nat" "$3"
    cable "$1" eth0 "$1-nat" inside
    on "$1" ip address add "$2.2/24" dev eth0
    on "$1-nat" ip address add "$2.1/24" dev inside
    on "$1" ip route add default via "$2.1"
    on "$1-nat" sysctl -q net.ipv4.ip_forward=1
    on "$1-nat" nft 'add table ip nat; add chain ip nat out { type nat hook postrouting priority 100; };
        add rule ip nat out oifname outside masquerade random;
        add chain ip nat in { type filter hook input priority 0; }; add rule ip nat in iifname outside drop'
}

# link_is HOST PEER TRANSPORT
link_is() {
    [[ $(node "$1" peer list --json | jq -r --arg name "$2" '.[] | select(.name == $name).transport') == "$3" ]]
}
shows() { [[ $(node "$1" "${@:3}" 2>&1) == *"$2"* ]]; }
has_messages() { (($(node "$1" status --json | jq .queued) > 0)); }
power_off() { kill -KILL "$1" && { wait "$1" 2>/dev/null || true; }; }

on internet ip link add net up type bridge
plug_in hq 2
plug_in depot 3
behind_nat north 192.0.2 11
behind_nat south 203.0.113 12

say "a network whose key is on no node, invited from a list"
authority=(--authority "$work/authority")
node hq authority create "$work/authority" --hub hq --via 198.51.100.2 --out "$work/hq.invitation"
printf '%s\n' depot north south | node hq invite "${authority[@]}" --list - --out "$work"
declare -A pid
for host in hq depot north south; do
    serve "$host" --invite "$work/$host.invitation"
    pid[$host]=${started[-1]}
    [[ $host == hq ]] || within 60 link_is "$host" hq quic
done

say "north learns depot's address from hq"
send north depot 1000
expect depot 90
within 60 link_is north depot quic

say "two branches behind NAT link up through hq, which is killed meanwhile"
drop south-nat forward 'quota over 3 mbytes'
send north south 50000
within 60 has_messages south
power_off "${pid[hq]}"
(($(node north status --json | jq .outgoing) > 0))
pass south-nat
rm "$work/hq.log"
serve hq
expect south 90
send south north 1000
expect north 90
within 60 shows north 'through hq' ping south
node north doctor net.msmq://south/private/orders
(($(node hq status --json | jq .totals.arrived) == 0))

say "south is revoked: its links close, the relayed one too"
node hq revoke south "${authority[@]}"
node depot revoke --signed "$work/authority/revoked"
within 60 link_is hq south null
within 60 link_is north south null
send south north 1
within 60 shows south 'has been revoked' ping hq
if has_messages north; then exit 1; fi

say "depot dies with its disk, and another machine takes its name"
send north depot 100 --wait-delivered 90s
mv "$work/expected" "$work/acknowledged"
power_off "${pid[depot]}"
mv "$work/depot" "$work/old-depot"
rm "$work/depot.log"
send north depot 100
cat "$work/expected" >>"$work/acknowledged"
node hq invite depot "${authority[@]}" --replace --out "$work/depot.invitation"
node hq revoke --signed "$work/authority/revoked"
on depot ip address flush dev outside
on depot ip address add 198.51.100.4/24 dev outside
serve depot --invite "$work/depot.invitation"
mv "$work/acknowledged" "$work/expected"
expect depot 90

say "  its old key is refused"
start depot old-depot "$waypost" --data "$work/old-depot" serve --listen 198.51.100.4:18020
within 60 shows old-depot 'has been revoked' ping hq

say "every message arrived once and in order"
