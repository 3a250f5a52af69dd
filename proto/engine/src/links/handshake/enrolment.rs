//! Binding an invitation to the first machine that uses it.
//!
//! | step | from | frame |
//! |---|---|---|
//! | 1 | member | `Claim`, straight after the hellos: the proof that it holds a key of its own |
//! | 2 | hub | `Grant`, once the claim is on its disk: a certificate for that key |
//! | 3 | member | `Handled`, once the certificate is on its disk |
//!
//! The hub holds the connection's other frames back until it has decided, so a second data folder
//! with the same invitation sends and receives nothing. The invitation's key is revoked only after
//! step 3, and every step can be repeated, so no crash or broken link locks the member out.

use std::collections::BTreeMap;

use bytes::Bytes;
use waypost_api::Error;
use waypost_api::wire::malformed;

use super::decision::follows;
use crate::cx::{Cx, Env};
use crate::io::{Applicant, Capability, EnrolmentJob, LinkId, Output, own_key_generation};
use crate::links::connection::{Application, Connection, Phase};
use crate::links::connections::Connections;
use crate::links::revocations::Revocations;
use crate::wire::link::{Enrolment, Frame, Hello};

/// The member's side of enrolment.
pub(super) struct Claimant {
    /// The claim to show the inviter, for as long as this node links with an invitation's key.
    claim: Option<Bytes>,
    /// The open connections on which the exchange is under way.
    progress: BTreeMap<LinkId, ClaimProgress>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ClaimProgress {
    Sent,
    /// The hub's answer has arrived, and the node around the engine is storing it.
    Granted,
}

impl Claimant {
    pub(super) fn new(claim: Option<Bytes>) -> Self {
        Self { claim, progress: BTreeMap::new() }
    }

    /// Step 1. A claim works like a password, so only the inviter gets to see it.
    pub(super) fn send_claim(
        &mut self,
        id: LinkId,
        hello: &Hello,
        connections: &mut Connections,
        env: &Env,
    ) {
        let Some(claim) = &self.claim else { return };
        let inviter = env.config.inviter.as_ref().map(|(name, _)| name);
        if inviter == Some(&connections[id].opened.peer)
            && env.config.capabilities.contains(Capability::OwnKeys)
            && hello.link.capabilities().contains(Capability::OwnKeys)
        {
            self.progress.insert(id, ClaimProgress::Sent);
            connections.send(id, &Frame::Enrolment(Enrolment::Claim(claim.clone())));
        }
    }

    /// Step 2 has arrived. Has the node around the engine store it.
    pub(super) fn on_grant(
        &mut self,
        id: LinkId,
        grant: Bytes,
        env: &mut Env,
    ) -> Result<(), Error> {
        if self.progress.get(&id) != Some(&ClaimProgress::Sent) {
            return Err(out_of_turn());
        }
        self.progress.insert(id, ClaimProgress::Granted);
        env.output(Output::Enrolment(EnrolmentJob::StoreGrant(grant)));
        Ok(())
    }

    /// Step 3. `claim` is the one to show from now on, or `None` if the node now has its own key.
    ///
    /// Returns the connections that still use the invitation's key, and must be closed. Otherwise
    /// their peers would close them as untrusted, on hearing that the key is revoked.
    pub(super) fn on_grant_stored(
        &mut self,
        claim: Option<Bytes>,
        connections: &mut Connections,
    ) -> Vec<LinkId> {
        let has_own_key = claim.is_none();
        let key_has_changed = has_own_key && self.claim.is_some();
        self.claim = claim;
        let mut outdated = Vec::new();
        for id in connections.ids() {
            if self.progress.get(&id) == Some(&ClaimProgress::Granted) {
                self.progress.remove(&id);
                connections.send(id, &Frame::Enrolment(Enrolment::Handled { has_own_key }));
            } else if key_has_changed {
                outdated.push(id);
            }
        }
        outdated
    }

    pub(super) fn on_closed(&mut self, id: LinkId) {
        self.progress.remove(&id);
    }
}

/// On the hub: has an applicant judged, if `frame` is its first after the hello.
pub(in crate::links) fn judge_at_first_frame(
    id: LinkId,
    frame: &Frame,
    connection: &mut Connection,
    revocations: &Revocations,
    cx: &mut Cx,
) {
    let Phase::Applying(candidate, awaited @ Application::FirstFrame) = &mut connection.phase
    else {
        return;
    };
    *awaited = Application::Judgement;
    let name = connection.opened.peer.clone();
    let generation = connection.opened.generation;
    // A machine that linked before it could make a claim is known only by its runs.
    let record = cx.state().peers.get(&name).filter(|record| record.generation == generation);
    let last_seen = record.and_then(|record| record.run);
    let is_another_folder = !follows(candidate.hello.starts, &candidate.hello.runs, last_seen);
    let is_too_late =
        is_another_folder || revocations.key_refusal(&name, generation, cx.state()).is_some();
    let claim = match frame {
        Frame::Enrolment(Enrolment::Claim(claim)) => Some(claim.clone()),
        _ => None,
    };
    let applicant = Applicant { name, generation, claim, is_too_late };
    cx.env.output(Output::Enrolment(EnrolmentJob::Judge(id, applicant)));
}

/// On the hub: the member has stored its certificate. The connection goes on under the new key's
/// generation, and the invitation's key is to be revoked.
pub(super) fn confirm_own_key(connection: &mut Connection, env: &mut Env) {
    let generation = own_key_generation(connection.opened.generation);
    connection.opened.generation = generation;
    let peer = connection.opened.peer.clone();
    env.output(Output::Enrolment(EnrolmentJob::Confirm { peer, generation }));
}

pub(super) fn out_of_turn() -> Error {
    malformed("a step of enrolment is out of turn")
}
