#!/bin/bash
# Runs the Debian package under real systemd, in a container without a network: install, reload,
# failures, backup, restore, reboot, removal, and an upgrade from release 0.1.0.
#
# Usage, as root: tests/systemd.sh NEW RELEASED [SYSTEM]
#   NEW, RELEASED  each a package or a waypost program; RELEASED is built from the commit below
#   SYSTEM         a folder for debootstrap's Debian, which later runs use again and never change
# It needs debootstrap and systemd-container, and what deploy/debian/build needs.
set -Eeuo pipefail
# shellcheck source=tests/waiting.sh
source "$(dirname "$0")/waiting.sh"

released_commit=9c86c06
top=$(realpath "$(dirname "$0")/..")
new=$(realpath "${1:?give the package or the program to test}")
released=$(realpath "${2:?give the package or the program of release 0.1.0}")
work=$(mktemp -d /var/tmp/waypost-systemd.XXXXXX)
system=$(realpath -m "${3:-$work/system}")
root=$work/root
settings=$root/etc/waypost/waypost.toml
nspawn=
init=

clean_up() {
    local status=$?
    if ((status != 0)) && [[ $init ]]; then
        inside journalctl --no-pager --unit waypost --lines 40 || true
    fi
    [[ -z $nspawn ]] || power_off
    ((status == 0)) || tail -n 20 "$work"/*.log
    rm -rf --one-file-system "$work"
}
trap clean_up EXIT
trap '((BASH_SUBSHELL > 0)) || echo "FAILED at line $LINENO: $BASH_COMMAND"' ERR

# fails_with TEXT COMMAND...: the command fails, and the text is in what it says.
fails_with() { ! "${@:2}" >"$work/failure.log" 2>&1 && grep --quiet --fixed-strings "$1" "$work/failure.log"; }

# prints TEXT COMMAND...: the command succeeds, and the text is in its output.
prints() {
    local output
    output=$("${@:2}") && [[ $output == *"$1"* ]]
}

# The container.

inside() { nsenter --target "$init" --all env --ignore-environment PATH=/usr/sbin:/usr/bin:/sbin:/bin "$@"; }
find_init() { init=$(pgrep --parent "$nspawn" --exact systemd); }
has_booted() { [[ $(inside systemctl is-system-running 2>&1) =~ ^(running|degraded)$ ]]; }

boot() {
    local options=(--boot --private-network --register=no --link-journal=no --console=pipe)
    # On a host without systemd, nothing can make a unit for the container.
    [[ -d /run/systemd/system ]] || options+=(--keep-unit)
    systemd-nspawn "${options[@]}" --directory "$root" --machine "waypost-$$" --hostname hq \
        </dev/null >"$work/console.log" 2>&1 &
    nspawn=$!
    within 30 find_init
    within 60 has_booted
}

# systemd-nspawn turns SIGTERM into an orderly shutdown.
power_off() {
    kill "$nspawn" || true
    wait "$nspawn" || true
    nspawn='' init=''
}

# The service, and beside it a branch that runs release 0.1.0.

hq() { inside waypost "$@"; }
shop() { inside /opt/released/usr/bin/waypost --data /srv/shop "$@"; }
property() { inside systemctl show waypost --value --property "$1"; }
runs_after() { [[ $(property SubState) == running && $(property MainPID) != "$1" ]]; }
has_logged() { prints "$2" inside journalctl --unit waypost --priority "$1..$1" --output cat; }
is_healthy() { hq status --check >"$work/status.log"; }
install_package() { inside dpkg --install "/opt/$1.deb" >>"$work/dpkg.log" 2>&1; }

start_shop() {
    [[ -e $root/srv/invitation ]] || hq invite shop --via localhost --out /srv/invitation 2>/dev/null
    inside systemd-run --quiet --collect --unit shop --service-type notify /opt/released/usr/bin/waypost \
        --data /srv/shop serve --listen 127.0.0.1:0 --http off --invite /srv/invitation
}

from_shop() { shop send net.msmq://hq/private/orders "$1" --wait-delivered 60s >/dev/null; }

# holds QUEUE BODIES: receiving empties the queue, and gives exactly these bodies.
holds() {
    local bodies
    bodies=$(hq receive "$1" --all | xargs)
    [[ $bodies == "$2" ]] || { echo "$1 held '$bodies', not '$2'" && false; }
}

# package FILE NAME SOURCE: a program is packaged by the scripts in the folder SOURCE.
package() {
    local file=$1
    if [[ $file != *.deb ]]; then
        file=$(MAINTAINER="Test <test@example.com>" SOURCE_DATE_EPOCH=$(date +%s) \
            "$3/deploy/debian/build" "$file" "$work/$2" 2>>"$work/build.log")
    fi
    cp "$file" "$root/opt/$2.deb"
}

say "a Debian system, and the two packages"
if [[ ! -e $system/sbin/init ]]; then
    debootstrap --variant=minbase --include=systemd-sysv,dbus,adduser bookworm "$system" >"$work/debootstrap.log"
fi
cp --archive "$system" "$root"
mkdir "$work/source"
[[ $released == *.deb ]] || git -C "$top" archive "$released_commit" | tar --extract --directory "$work/source"
package "$new" new "$top"
package "$released" released "$work/source"
dpkg-deb --extract "$root/opt/released.deb" "$root/opt/released"
echo hq >"$root/etc/hostname"
echo '127.0.0.1 localhost' >"$root/etc/hosts"
boot

say "installing starts a confined node, which only its group can use"
install_package new
[[ $(property SubState) == running && $(property UnitFileState) == enabled ]]
prints 'ready: hq listens' property StatusText
inside grep --quiet '^Seccomp:.2' "/proc/$(property MainPID)/status"
is_healthy
hq queue create orders >/dev/null
inside useradd app
fails_with 'no permission' inside runuser --user app -- waypost send orders refused
inside adduser --quiet app waypost
inside runuser --user app -- waypost send orders local >/dev/null
start_shop
from_shop remote
holds orders 'local remote'
head --bytes 5M /dev/urandom >"$root/srv/large"
hq send orders --file /srv/large >/dev/null
hq receive orders | cmp - "$root/srv/large"
within 30 prints 'up, quic' hq peer list

say "a reload applies the file, and keeps the process"
pid=$(property MainPID)
printf '[queues.refunds]\n[groups.shops]\nmembers = ["shop"]\n' >>"$settings"
inside runuser --user waypost -- \
    waypost --data /var/lib/waypost serve --check --config /etc/waypost/waypost.toml 2>>"$work/check.log"
inside systemctl reload waypost
hq send refunds kept >/dev/null
prints shops hq group list
within 10 has_logged info 'reloaded the settings'
[[ -z $(inside journalctl --unit waypost --priority err --output cat) ]]
cp "$settings" "$work/good"

say "a bad file fails the reload, and the node runs on"
printf '[queues.never]\nretrys = 1\n' >>"$settings"
fails_with 'Job for waypost.service failed' inside systemctl reload waypost
within 10 has_logged err 'error: the node keeps its former settings: /etc/waypost/waypost.toml, line'
within 10 has_logged err 'ERROR the node keeps its former settings'
prints retrys inside systemctl status waypost --full
prints retrys hq status
fails_with 'no queue never' hq queue show never

say "SIGHUP reloads too, and a key that needs a restart is named"
{ echo 'max_clients = 100' && cat "$work/good"; } >"$settings"
inside systemctl kill --signal HUP --kill-who main waypost
within 10 has_logged warning 'changed keys: max_clients'
[[ $(property MainPID) == "$pid" && $(property SubState) == running ]]
inside systemctl restart waypost
is_healthy

say "a start on a bad file fails with its cause, and goes on by itself once the file is mended"
echo 'max_clients = 0' >"$settings"
fails_with 'Job for waypost.service failed' inside systemctl restart waypost
within 10 has_logged err 'line 1: 0 would allow nothing'
cp "$work/good" "$settings"
within 30 runs_after 0

say "systemd restarts a node that is killed, and one that hangs"
mkdir -p "$root/etc/systemd/system/waypost.service.d"
printf '[Service]\nWatchdogSec=5\n' >"$root/etc/systemd/system/waypost.service.d/impatient.conf"
inside systemctl daemon-reload
for signal in KILL STOP; do
    pid=$(property MainPID)
    inside systemctl kill --signal "$signal" --kill-who main waypost
    within 60 runs_after "$pid"
done
prints 'Watchdog timeout' inside journalctl --unit waypost
rm -r "$root/etc/systemd/system/waypost.service.d"
inside systemctl daemon-reload
inside systemctl restart waypost
holds refunds kept
is_healthy

say "root backs up the running node, and restores it over its folder and into an empty one"
from_shop saved
hq backup /srv/backup >/dev/null
hq send orders later >/dev/null
fails_with 'in use by a running node' hq restore /srv/backup --replace
for folder in full empty; do
    inside systemctl stop waypost
    [[ $(property Result) == success ]]
    [[ $folder == full ]] || rm -r "$root/var/lib/waypost"
    hq restore /srv/backup --replace >/dev/null 2>&1
    hq check >/dev/null
    inside systemctl start waypost
    prints rollback hq status --dismiss
    from_shop "$folder"
    inside runuser --user app -- waypost send orders local >/dev/null
    holds orders "saved $folder local"
done

say "a trigger from the template outlasts a stop of the node, and an upgrade restarts it"
hq queue create jobs >/dev/null
hq queue create results >/dev/null
mkdir -p "$root/etc/waypost/run"
echo 'COMMAND=waypost --data /var/lib/waypost send results ran' >"$root/etc/waypost/run/jobs.env"
inside systemctl enable --quiet --now waypost-run@jobs
runs_a_job() { hq send jobs job >/dev/null && [[ $(hq receive results --wait 60s) == ran ]]; }
trigger_property() { inside systemctl show waypost-run@jobs --value --property "$1"; }
is_settled() { [[ -z $(hq peek jobs 2>/dev/null) ]]; }
runs_a_job
within 30 is_settled
inside systemctl stop waypost
inside systemctl start waypost
runs_a_job
within 30 is_settled
pid=$(trigger_property MainPID)
install_package new
[[ $(trigger_property MainPID) != "$pid" ]]
runs_a_job

say "the node comes back after a reboot"
hq send orders rebooted >/dev/null
power_off
boot
holds orders rebooted

say "purging stops the node and keeps its messages"
hq send orders purged >/dev/null
inside systemctl disable --quiet waypost-run@jobs
rm -r "$root/etc/waypost/run"
inside dpkg --purge waypost >>"$work/dpkg.log"
[[ $(property ActiveState) == inactive && ! -e $root/etc/waypost ]]
[[ $(trigger_property ActiveState) == inactive ]]
install_package new
holds orders purged
inside dpkg --purge waypost >>"$work/dpkg.log"
rm -r "$root"/var/lib/waypost "$root"/srv/*

say "an upgrade from release 0.1.0 keeps settings, messages and members"
install_package released
echo '[queues.orders]' >>"$settings"
inside systemctl restart waypost
start_shop
from_shop old
inside systemctl stop shop
hq send net.msmq://shop/private/prices waiting >/dev/null 2>&1
pid=$(property MainPID)
install_package new
runs_after "$pid"
inside cmp /usr/bin/waypost "/proc/$(property MainPID)/exe"
echo '[queues.refunds]' >>"$settings"
inside systemctl reload waypost
hq send refunds new >/dev/null
start_shop
from_shop new
holds orders 'old new'
shop queue create prices >/dev/null
[[ $(shop receive prices --wait 60s) == waiting ]]
within 30 is_healthy

say "the package has passed"
