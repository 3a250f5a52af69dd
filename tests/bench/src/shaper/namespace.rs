//! A network namespace whose only way out is a TUN device.

#![expect(unsafe_code, reason = "rustix has no safe form of `unshare` or of this ioctl")]

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;

use anyhow::Context;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::server::output_of;

/// The name that Linux gives the first TUN device of a namespace.
const DEVICE: &str = "tun0";
const NETWORK: &str = "10.0.0.0/24";

/// It has no name, so it disappears with the last process in it, however the benchmark ends.
pub struct Namespace(File);

impl Namespace {
    /// Moves the calling thread into a new namespace. Also returns the device, from which each
    /// read takes one IP packet.
    pub fn create(address: &str) -> anyhow::Result<(Self, File)> {
        // SAFETY: this flag changes only which network the thread's new sockets belong to.
        check(unsafe { libc::unshare(libc::CLONE_NEWNET) })
            .context("cannot make a network namespace; this needs root")?;
        let device = open_tun().context("cannot make a TUN device")?;
        ip("link set lo up")?;
        // Without an IPv6 address, the kernel sends nothing of its own. The mode needs a call of
        // its own, because the device takes an address as it comes up.
        ip(&format!("link set {DEVICE} addrgenmode none"))?;
        ip(&format!("link set {DEVICE} txqueuelen 10000 up"))?;
        ip(&format!("address add {address}/24 dev {DEVICE}"))?;
        Ok((Self(File::open("/proc/thread-self/ns/net")?), device))
    }

    /// The sockets and processes that the calling thread makes from now on are in this namespace.
    pub fn enter(&self) -> io::Result<()> {
        Ok(move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))?)
    }

    /// Chooses TCP's congestion control for connections over the device. Enters the namespace.
    pub fn set_tcp_algorithm(&self, algorithm: &str) -> anyhow::Result<()> {
        self.enter()?;
        ip(&format!("route replace {NETWORK} dev {DEVICE} congctl {algorithm}"))
    }
}

fn open_tun() -> io::Result<File> {
    let mut options = OpenOptions::new();
    let tun = options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun")?;
    // SAFETY: `ifreq` is plain data, for which all zeros are valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as libc::c_short;
    // SAFETY: TUNSETIFF takes a pointer to an `ifreq`, and does not keep it.
    check(unsafe { libc::ioctl(tun.as_raw_fd(), libc::TUNSETIFF, &raw mut request) })?;
    Ok(tun)
}

fn check(result: libc::c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn ip(arguments: &str) -> anyhow::Result<()> {
    output_of(Command::new("ip").args(arguments.split(' '))).map(drop)
}
