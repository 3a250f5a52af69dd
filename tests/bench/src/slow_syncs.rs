//! Makes a fast disk sync like an ordinary one, for any program and without privileges.
//!
//! The kernel holds each `fsync` and `fdatasync` until a thread here lets it go on; see
//! seccomp_unotify(2). A preloaded library would miss Go programs, and a tracer slows other calls.
#![expect(unsafe_code, reason = "only libseccomp, a C library, wraps these system calls")]

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use anyhow::Context;

const DELAY: Duration = Duration::from_millis(5);

/// Runs `work` on a thread whose syncs are slow, as are those of all that it starts.
pub fn during<T: Send>(work: impl FnOnce() -> T + Send) -> anyhow::Result<T> {
    let (installed, listeners) = mpsc::channel();
    // Started from here, since a thread that had the filter itself would keep the listener open.
    thread::spawn(move || listeners.into_iter().for_each(delay_calls));
    thread::scope(|scope| {
        let slowed = scope.spawn(move || {
            installed.send(install_filter().context("slow syncs need Linux 5.19 or later")?)?;
            Ok(work())
        });
        slowed.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Ends with the last thread that has the filter.
fn delay_calls(listener: OwnedFd) {
    let ((held, due), listener) = (mpsc::channel::<(u64, Instant)>(), &listener);
    thread::scope(|scope| {
        scope.spawn(move || {
            for (call, since) in due {
                thread::sleep(DELAY.saturating_sub(since.elapsed()));
                release(listener, call);
            }
        });
        while let Some(call) = next_call(listener)
            && held.send((call, Instant::now())).is_ok()
        {}
        drop(held);
    });
}

fn install_filter() -> io::Result<OwnedFd> {
    let step = |code: u32, k: u32, jt: u8| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_fsync as u32, 2),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_fdatasync as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // Without the second flag, a signal would start a call's delay again.
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: `program` and `steps` outlive the call, which returns a new descriptor or -1.
    unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64);
        match libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) {
            -1 => Err(io::Error::last_os_error()),
            listener => Ok(OwnedFd::from_raw_fd(listener as i32)),
        }
    }
}

fn next_call(listener: &OwnedFd) -> Option<u64> {
    let mut watch = libc::pollfd { fd: listener.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    while watch.revents & libc::POLLHUP == 0 {
        // SAFETY: all zeros are a valid `seccomp_notif`, and each call gets the type that it fills.
        unsafe {
            let mut call: libc::seccomp_notif = mem::zeroed();
            if libc::poll(&mut watch, 1, -1) == 1
                && watch.revents & libc::POLLIN != 0
                && libc::ioctl(watch.fd, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) == 0
            {
                return Some(call.id);
            }
        }
    }
    None
}

fn release(listener: &OwnedFd, id: u64) {
    let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
    let mut answer = libc::seccomp_notif_resp { id, val: 0, error: 0, flags };
    // SAFETY: this is the type that the request reads. It fails only if the caller was killed.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer) };
}
