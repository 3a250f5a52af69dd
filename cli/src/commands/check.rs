//! `waypost check`

use anyhow::bail;
use waypost_node::backup;
use waypost_storage::repair::Findings;

use crate::context::Context;
use crate::outcome::{Outcome, notice};
use crate::output::{Format, Table, counted};
use crate::progress::spinner;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Keep the damaged bytes aside, and make everything else usable again
    #[arg(long)]
    repair: bool,
    #[command(flatten)]
    format: Format,
}

pub(crate) fn run(arguments: &Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let working = spinner("checking");
    let checked = backup::check(&context.data()?, arguments.repair)?;
    drop(working);
    arguments.format.print(&checked, |checked| describe(&checked.findings))?;
    match checked.kept_aside {
        Some(aside) => {
            notice(format!("repaired; the damaged bytes are kept in {}", aside.display()))
        }
        None if checked.findings.damage.is_empty() => {}
        None => bail!("the store is damaged; `waypost check --repair` saves all that is intact"),
    }
    match checked.identity_problem {
        Some(problem) => bail!(problem),
        None => Ok(Outcome::Done),
    }
}

pub(super) fn describe(findings: &Findings) -> Table {
    let intact = counted(findings.messages, "message");
    if findings.damage.is_empty() {
        return Table::line(format!("no damage: {intact} intact"));
    }
    let Findings { lost, salvaged, .. } = findings;
    let mut table = Table::line(format!(
        "damage: {intact} intact, {lost} known to be lost, {salvaged} without a queue (dead letters after a repair)"
    ));
    findings.damage.iter().for_each(|damage| table.append(&Table::line(damage)));
    table
}
