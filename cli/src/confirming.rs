//! Asks a person at a terminal before a command destroys messages.

use std::io::{self, IsTerminal, Write};

use anyhow::ensure;
use waypost_api::text::escaped;

/// The `--yes` of a command that destroys messages.
#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Confirmation {
    /// Do not ask first at a terminal
    #[arg(long, short)]
    yes: bool,
}

impl Confirmation {
    /// Fails unless the answer is yes. Without a terminal or with `--yes`, nothing is asked and
    /// `question` is not run. It gives `None` if there is nothing to lose.
    pub(crate) async fn ask(
        self,
        question: impl Future<Output = anyhow::Result<Option<String>>>,
    ) -> anyhow::Result<()> {
        if self.yes || !io::stdin().is_terminal() || !io::stderr().is_terminal() {
            return Ok(());
        }
        let Some(question) = question.await? else { return Ok(()) };
        write!(io::stderr(), "{} [y/N] ", escaped(&question))?;
        // On another thread, so that the connection to the node is kept up meanwhile.
        let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await?;
        let answer = answer.transpose()?.unwrap_or_default().trim().to_lowercase();
        ensure!(answer == "y" || answer == "yes", "not confirmed, so nothing was changed");
        Ok(())
    }
}
