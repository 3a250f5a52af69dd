//! Binding an invitation to the first machine that uses it.
//!
//! | step | from | frame |
//! |---|---|---|
//! | 1 | member | `Claim`, straight after the hellos: the proof that it holds a key of its own |
//! | 2 | hub | `Grant`, once the claim is on its disk: a certificate for that key |
//! | 3 | member | `Handled`, once the certificate is on its disk |
//!
//! The hub holds the link's other frames back until it has decided, so a second folder with the
//! same invitation sends and receives nothing. The invitation's key is revoked only after step 3,
//! and every step can be repeated, so no crash or broken link locks the member out.

use bytes::Bytes;
use waypost_api::wire::malformed;
use waypost_api::{Error, MachineName};

use super::handshake::{Standing, Waiting, descends};
use crate::engine::Engine;
use crate::io::{
    Admission, Applicant, Capability, EnrolmentEvent, EnrolmentJob, LinkId, Output,
    own_key_generation,
};
use crate::wire::link::{Enrolment, Frame, Hello};

/// On the hub: what a link with an invitation's key waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Awaited {
    /// The claim. If another frame comes first, the peer has none.
    FirstFrame,
    Judgement,
    GrantHandled {
        is_certificate: bool,
    },
}

/// On a member: how far its claim has come on one link.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum ClaimProgress {
    #[default]
    Unsent,
    Sent,
    Granted,
}

/// What to do about a key that is no longer let in.
pub(super) fn remedy(name: &MachineName) -> String {
    format!(
        "an invitation admits one machine. If this is the real {name}, wiped or restored from a \
         backup older than its own key, run `waypost invite {name} --replace` on the hub and join \
         with that file; any other machine needs an invitation under another name"
    )
}

impl Engine {
    /// The peer's hello has just arrived.
    pub(super) fn begin_link(&mut self, link: LinkId, hello: Hello) {
        self.send_claim(link, &hello);
        let Some(session) = self.peers.links.get_mut(&link) else { return };
        if session.opened.needs_admission {
            let held = Waiting::new(hello, self.now.steady);
            session.standing = Standing::Applying(held, Awaited::FirstFrame);
        } else {
            self.on_hello(link, hello);
        }
    }

    /// A claim works like a password, so only the inviter gets to see it.
    fn send_claim(&mut self, link: LinkId, hello: &Hello) {
        let Some(session) = self.peers.links.get_mut(&link) else { return };
        let inviter = self.config.inviter.as_ref().map(|(name, _)| name);
        let both_can = [self.config.capabilities, hello.link.capabilities()]
            .iter()
            .all(|capabilities| capabilities.contains(Capability::OwnKeys));
        if let Some(claim) = &self.config.claim
            && both_can
            && inviter == Some(&session.opened.peer)
        {
            session.claim = ClaimProgress::Sent;
            self.send_frame(link, &Frame::Enrolment(Enrolment::Claim(claim.clone())));
        }
    }

    /// Has the node judge the peer, if this is the first frame after an applicant's hello.
    pub(super) fn judge_at_first_frame(&mut self, link: LinkId, frame: &Frame) {
        let Some(session) = self.peers.links.get_mut(&link) else { return };
        let Standing::Applying(held, awaited @ Awaited::FirstFrame) = &mut session.standing else {
            return;
        };
        *awaited = Awaited::Judgement;
        let (name, generation) = (session.opened.peer.clone(), session.opened.generation);
        // A machine that linked before it could make a claim is known only by its runs.
        let record = self.state.peers.get(&name).filter(|record| record.generation == generation);
        let is_another_folder = record
            .and_then(|record| record.run)
            .is_some_and(|seen| !descends(held.hello.starts, &held.hello.runs, seen));
        let is_too_late = is_another_folder || self.key_refusal(&name, generation).is_some();
        let claim = match frame {
            Frame::Enrolment(Enrolment::Claim(claim)) => Some(claim.clone()),
            _ => None,
        };
        let applicant = Applicant { name, generation, claim, is_too_late };
        self.outputs.push_back(Output::Enrolment(EnrolmentJob::Judge(link, applicant)));
    }

    pub(super) fn on_enrolment_frame(
        &mut self,
        link: LinkId,
        step: Enrolment,
    ) -> Result<(), Error> {
        let Some(session) = self.peers.links.get_mut(&link) else { return Ok(()) };
        match (step, &session.standing) {
            (Enrolment::Claim(_), _) if self.config.capabilities.contains(Capability::OwnKeys) => {}
            (Enrolment::Grant(grant), _) if session.claim == ClaimProgress::Sent => {
                session.claim = ClaimProgress::Granted;
                self.outputs.push_back(Output::Enrolment(EnrolmentJob::StoreGrant(grant)));
            }
            (
                Enrolment::Handled { has_own_key },
                Standing::Applying(_, Awaited::GrantHandled { is_certificate }),
            ) => {
                if has_own_key && *is_certificate {
                    let generation = own_key_generation(session.opened.generation);
                    session.opened.generation = generation;
                    let peer = session.opened.peer.clone();
                    let confirm = EnrolmentJob::Confirm { peer, generation };
                    self.outputs.push_back(Output::Enrolment(confirm));
                }
                self.end_application(link, true);
            }
            _ => return Err(malformed("a step of enrolment is out of turn")),
        }
        Ok(())
    }

    pub(crate) fn on_enrolment_event(&mut self, event: EnrolmentEvent) {
        match event {
            EnrolmentEvent::Judged(link, admission) => self.on_judged(link, admission),
            EnrolmentEvent::GrantHandled { claim } => self.on_grant_handled(claim),
        }
    }

    fn on_judged(&mut self, link: LinkId, admission: Admission) {
        let standing = self.peers.links.get_mut(&link).map(|session| &mut session.standing);
        let Some(Standing::Applying(_, awaited @ Awaited::Judgement)) = standing else { return };
        match admission {
            Admission::Admit => self.end_application(link, true),
            Admission::Refuse => self.end_application(link, false),
            Admission::Undecided(cause) => self.say_goodbye(link, false, &cause),
            Admission::Grant { grant, is_certificate } => {
                *awaited = Awaited::GrantHandled { is_certificate };
                self.send_frame(link, &Frame::Enrolment(Enrolment::Grant(grant)));
            }
        }
    }

    fn end_application(&mut self, link: LinkId, is_admitted: bool) {
        let Some(session) = self.peers.links.get_mut(&link) else { return };
        session.opened.needs_admission = false;
        let (name, generation) = (session.opened.peer.clone(), session.opened.generation);
        let used = || format!("the invitation of {name} has been used before; {}", remedy(&name));
        match self.key_refusal(&name, generation).or_else(|| (!is_admitted).then(used)) {
            Some(reason) => self.say_goodbye(link, true, &reason),
            None => self.end_waiting(link, Self::on_hello),
        }
    }

    fn on_grant_handled(&mut self, claim: Option<Bytes>) {
        let has_own_key = claim.is_none();
        let key_has_changed = has_own_key && self.config.claim.is_some();
        self.config.claim = claim;
        let links = self.peers.links.iter().map(|(link, session)| (*link, session.claim));
        for (link, progress) in links.collect::<Vec<_>>() {
            if progress == ClaimProgress::Granted {
                if let Some(session) = self.peers.links.get_mut(&link) {
                    session.claim = ClaimProgress::Unsent;
                }
                self.send_frame(link, &Frame::Enrolment(Enrolment::Handled { has_own_key }));
            } else if key_has_changed {
                // Otherwise the peer would close it as untrusted, once it hears of the revocation.
                let reason = format!("{} connects again with its own key", self.state.name());
                self.say_goodbye(link, false, &reason);
            }
        }
    }
}
