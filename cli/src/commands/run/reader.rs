//! Whether anybody still reads standard output, which the commands share with this program.

#[cfg(unix)]
use {futures_util::FutureExt, std::os::fd::AsFd, tokio::io::Interest, tokio::net::unix::pipe};

pub(super) struct Reader {
    /// Never written to, so it need not be made non-blocking. `None` for a file.
    #[cfg(unix)]
    watched: Option<pipe::Sender>,
}

impl Reader {
    pub(super) fn watch() -> Self {
        Self {
            #[cfg(unix)]
            watched: (std::io::stdout().as_fd().try_clone_to_owned())
                .and_then(pipe::Sender::from_owned_fd_unchecked)
                .ok(),
        }
    }

    /// The runtime hears of a closed pipe no later than of the end of a command that met it.
    pub(super) fn has_gone(&self) -> bool {
        #[cfg(unix)]
        if let Some(pipe) = &self.watched
            && let Some(Ok(state)) = pipe.ready(Interest::WRITABLE).now_or_never()
        {
            return state.is_write_closed();
        }
        false
    }
}
