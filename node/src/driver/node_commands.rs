//! Carries out the commands that need the node's keys, files or sockets, which the engine does not have.

use waypost_api::{Error, NodeCommand, Reply, Timestamp};
use waypost_engine::io::{ClientId, Input, RevocationSource};

use super::parts::NodeParts;
use super::report::{Report, Reports};
use crate::Invitation;

/// The answer to `request` comes back as a report.
pub(super) fn start(
    parts: &NodeParts,
    reports: &Reports,
    request: (ClientId, u64),
    command: NodeCommand,
    now: Timestamp,
) {
    let (client, id) = request;
    let reports = reports.clone();
    if command == NodeCommand::Reload {
        let read = parts.reloads.reader(parts.config.name.clone());
        return parts.identity_worker.add(move |folder| {
            let _ = reports.send(Report::SettingsRead(client, id, read(folder).map(Box::new)));
        });
    }
    let answer = move |result: Result<Reply, Error>, revoked| {
        if let Ok(Reply::Invitation(text)) = &result
            && let Ok(invitation) = Invitation::parse(text)
        {
            let invited = vec![(invitation.name().clone(), invitation.generation())];
            let _ = reports.send(Report::Input(Input::Invited(invited)));
        }
        // In this order, so that a revoked key is shut out by the time of the answer.
        let _ = reports.send(Report::Revoked(revoked, RevocationSource::Operator));
        let _ = reports.send(Report::Answer(client, id, result));
    };
    let NodeCommand::Probe { peer, address, transport } = command else {
        return parts.identity_worker.command(command, request, now, answer);
    };
    let links = parts.links.clone();
    parts.node.tasks.spawn(async move {
        let result = links.dialer.probe(&peer, &address, transport).await;
        answer(Ok(Reply::Probed(result.map(|link| link.remote.to_string()))), Vec::new());
    });
}
