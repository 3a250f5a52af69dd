//! Carrying out a hub's orders, and answering its questions.

use waypost_api::text::one_line;
use waypost_api::{Action, Caller, Command, Findings, FleetReply, Instruction, Reply};
use waypost_storage::{Stall, Step};

use super::permitted::{check_here, describe_order, describe_question};
use crate::cx::{Client, Cx};
use crate::fleet::{DueOrder, Executor};
use crate::messages::FileBodies;
use crate::ops::manage::Manager;
use crate::ops::queries::Inspector;

/// Carries out the orders that are due.
pub(crate) fn obey(executor: &mut Executor, mut manager: Manager<'_>, cx: &mut Cx) -> Step<()> {
    while let Some(order) = executor.next_due(cx) {
        let by = format!("{} on {}", order.by, order.hub);
        match Stall::split_refusal(begin(&order, &mut manager, cx))? {
            Ok((action, reply)) => {
                tracing::info!(%by, "{action}");
                executor.on_begun(order, reply, cx);
            }
            Err(refusal) => {
                tracing::warn!(%by, "refused an order: {refusal}");
                executor.on_refused(&order, refusal, cx);
            }
        }
    }
    Ok(())
}

/// Returns a line for the log, and the reply unless a bulk job goes on with the order.
fn begin(
    order: &DueOrder,
    manager: &mut Manager<'_>,
    cx: &mut Cx,
) -> Step<(String, Option<Reply>)> {
    let mut command = order.instruction.command()?;
    let action = describe_order(&command)?;
    check_here(&command, cx)?;
    if let Command::DismissIncidents(through) = &mut command {
        *through = order.given_after.min(*through);
    }
    let reply = manager.begin_order(order.asker(), &command, cx)?;
    if let Command::DeleteQueue(_)
    | Command::Transfer { action: Action::Discard | Action::DeadLetter, .. } = command
    {
        manager.bulk_jobs.spare_from(order.asker(), order.given_after);
    }
    Ok((action, reply))
}

/// Answers a question from `by` at the hub, for which `client` stands here.
pub(crate) fn inspect(
    client: &Client,
    by: &str,
    instruction: &Instruction,
    inspector: &Inspector<'_>,
    cx: &mut Cx,
) -> Step<Reply> {
    let mut command = instruction.command()?;
    let question = describe_question(&command)?;
    let reply = inspector.answer(&client.caller, &mut command, FileBodies::LeftOut, cx)?;
    let by = match &client.caller {
        Caller::Machine(hub) => format!("{} on {hub}", one_line(by)),
        Caller::Local(_) | Caller::Token(_) => client.label.to_string(),
    };
    tracing::info!(%by, "{question}");
    let findings = Findings::new(&reply.expect("a question only looks"));
    Ok(Reply::Fleet(FleetReply::Findings(findings)))
}
