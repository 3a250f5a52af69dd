#!/bin/bash
# Takes two real nodes through network faults, on real addresses in network namespaces:
#
#     shop (192.0.2.2) -- router, a NAT -- wire -- hq (198.51.100.2)
#
# Usage, as root: tests/namespaces.sh path/to/waypost
# Needs iproute2, nftables, conntrack, vde-switch and vde-wirefilter. Takes about ten minutes.
set -euo pipefail

idle_seconds=${IDLE_SECONDS:-300}
hosts=(shop router wire hq)
# shellcheck source=tests/namespaces-common.sh
source "$(dirname "$0")/namespaces-common.sh"

peers() { node "$1" peer list --json | tr -d ' \n'; }
link_is() { [[ $(peers shop) == *"\"transport\":$1"* ]]; }
waits_because() { [[ $(node shop outgoing --json) == *"$1"* ]]; }
link_since() { peers shop | grep -o '"since":"[^"]*"'; }

build_network() {
    cable shop eth0 router inside
    cable router outside wire to-router
    cable hq eth0 wire to-hq
    for bridge in near far; do on wire ip link add "$bridge" up type bridge; done
    on wire ip link set to-router master near
    on wire ip link set to-hq master near
    on shop ip address add 192.0.2.2/24 dev eth0
    on router ip address add 192.0.2.1/24 dev inside
    on router ip address add 198.51.100.1/24 dev outside
    on hq ip address add 198.51.100.2/24 dev eth0
    on shop ip route add default via 192.0.2.1
    on router nft 'add table ip nat; add chain ip nat out { type nat hook postrouting priority 100; };
                   add rule ip nat out oifname outside masquerade random'
    on router sysctl -q net.ipv4.ip_forward=1 net.netfilter.nf_conntrack_udp_timeout=20 \
        net.netfilter.nf_conntrack_udp_timeout_stream=20
}

# Delays the wire by 750 ms and loses 10%, each way. Many kernels lack netem, so a program does it.
make_wire_far_and_lossy() {
    on router ip neighbour replace 198.51.100.2 dev outside lladdr "$(on hq cat /sys/class/net/eth0/address)"
    on hq ip neighbour replace 198.51.100.1 dev eth0 lladdr "$(on router cat /sys/class/net/outside/address)"
    for bridge in near far; do
        on wire ip tuntap add "tap-$bridge" mode tap
        on wire ip link set "tap-$bridge" master "$bridge" up
    done
    on wire ip link set to-hq master far
    start wire switch vde_switch --hub --tap tap-far --sock "$work/switch"
    within 10 test -S "$work/switch/ctl"
    start wire filter wirefilter -v "$work/switch:tap://tap-near" -d 750 -l 10
}

build_network
serve hq --name hq
node hq invite shop --via 198.51.100.2 --out "$work/invitation" 2>/dev/null
serve shop --invite "$work/invitation"
shop_pid=${started[-1]}
within 45 link_is '"quic"'

say "a partition"
drop router forward ''
send shop hq 5000
within 60 waits_because 'UDP: no answer from 198.51.100.2:18010'
pass router
healed=$SECONDS
expect hq 15
say "  resumed $((SECONDS - healed)) s after its end"

say "a NAT that forgets after 20 s, and $idle_seconds s without traffic"
within 45 link_is '"quic"'
since=$(link_since)
sleep "$idle_seconds"
send hq shop 1000
expect shop 5

say "the NAT changes the port, and then shop its address, during transfers"
drop router forward 'limit rate over 500 kbytes/second'
send shop hq 20000
on router conntrack -F 2>/dev/null
expect hq 90
send shop hq 20000
on shop ip address flush dev eth0
on shop ip address add 192.0.2.3/24 dev eth0
on shop ip route add default via 192.0.2.1
expect hq 90
pass router
[[ $(link_since) == "$since" ]] || { echo "FAILED: the connection did not last"; exit 1; }

say "blocked UDP"
drop router forward 'meta l4proto udp'
send shop hq 5000
expect hq 60
link_is '"tcp"'
pass router
within 60 link_is '"quic"'

say "UDP sends that the local firewall refuses"
lines=$(wc -l <"$work/shop.log")
drop shop output 'meta l4proto udp'
send shop hq 5000
expect hq 60
link_is '"tcp"'
pass shop
within 60 link_is '"quic"'
(($(wc -l <"$work/shop.log") - lines < 20)) || { echo "FAILED: the log was flooded"; exit 1; }

say "a round trip of 1.5 s and 10% loss, from the handshake on"
kill -KILL "$shop_pid"
wait "$shop_pid" 2>/dev/null || true
unset 'started[-1]'
make_wire_far_and_lossy
rm "$work/shop.log"
serve shop
began=$SECONDS
send shop hq 1000
expect hq 600
round_trip=$(peers shop | grep -oP '"round_trip_ms":\K\d+')
((round_trip >= 1500)) || { echo "FAILED: the round trip was only $round_trip ms"; exit 1; }
say "  1000 messages in $((SECONDS - began)) s, at a round trip of $round_trip ms"

say "every message arrived once and in order"
