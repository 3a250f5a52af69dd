//! All that the node does differently on each operating system.

#[cfg(windows)]
mod access_lists;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

#[cfg(windows)]
pub use access_lists::give_folder_to;
#[cfg(windows)]
pub(crate) use access_lists::{is_private, make_private};
pub use system::{LocalListener, raise_descriptor_limit, sync_folder};
pub(crate) use system::{
    create_folder, descriptor_limit, file_options, give_to_folders_owner, read_at, rename,
    share_with_group, write_at,
};
#[cfg(unix)]
pub(crate) use system::{is_private, make_private};

/// The MTU of the interface through which `to` is reached, if no router lies between.
#[cfg(target_os = "linux")]
pub(crate) fn neighbours_mtu(to: std::net::SocketAddrV4) -> Option<usize> {
    use nix::sys::socket::{getsockopt, setsockopt, sockopt};

    // Connecting a UDP socket sends nothing; it only looks up the route.
    let socket = std::net::UdpSocket::bind((std::net::Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    setsockopt(&socket, sockopt::DontRoute, &true).ok()?;
    socket.connect(to).ok()?;
    getsockopt(&socket, sockopt::IpMtu).ok()?.try_into().ok()
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn neighbours_mtu(_to: std::net::SocketAddrV4) -> Option<usize> {
    None
}

/// On Unix the option lets a restarted node have its port back; on Windows it lets others take it.
pub(crate) const REUSE_TCP_ADDRESS: bool = cfg!(unix);
