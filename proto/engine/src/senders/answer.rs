//! Acting on the receiver's answer to `Open`: first on its marks, then on its `Go`, `Wait` or `Never`.

use waypost_api::Class;
use waypost_api::text::one_line;
use waypost_storage::Step;
use waypost_storage::backlog::BacklogId;
use waypost_storage::state::MaybeSent;

use super::lane::{LaneSender, Phase, Refusal};
use super::marks::Reconciled;
use super::outcome;
use super::peer_links::PeerLinks;
use super::unit::Unit;
use super::wake::wake_siblings;
use super::watchers::Watchers;
use super::window::Window;
use crate::cx::Cx;
use crate::wire::link::Answer;
use crate::{directory, messages};

/// Does nothing unless the lane is `Answered`. After a wait for the disk the lane is still in that
/// phase, and all of this runs again, so each step here must be safe to repeat.
pub(super) fn follow(
    sender: &mut LaneSender,
    links: &mut PeerLinks,
    watchers: &Watchers,
    cx: &mut Cx,
) -> Step<()> {
    let Phase::Answered(round, marks, answer) = sender.phase() else { return Ok(()) };
    let lane = sender.id();
    let (link, announced) = (round.link, round.announced);
    let life = links.life_for(link, lane, cx.state());
    let marks = marks.clone();
    let answer = answer.clone();
    if sender.reconcile(link, life, &marks, cx)? == Reconciled::Renumbered {
        sender.end_round(links, cx);
        return Ok(());
    }
    match answer {
        Answer::Go { credit, largest_body } => {
            sender.start_flowing(Window::new(credit, largest_body, marks.into()), cx);
            watchers.wake(&mut cx.env);
        }
        Answer::Wait { state, reason } => {
            record_none_sent(lane, cx);
            let text = one_line(&reason);
            let host = &directory::lane_key(lane, cx.state()).host;
            tracing::debug!("messages for {host} wait: {text}");
            sender.park(Refusal { state, text }, cx.env.now.wall);
            wake_siblings(lane, cx);
            watchers.wake(&mut cx.env);
        }
        Answer::Never { reason } => {
            record_none_sent(lane, cx);
            if let Some(unit) = announced {
                give_up_unit(sender, unit, &reason, cx)?;
            }
            sender.end_round(links, cx);
        }
    }
    Ok(())
}

/// The marks have shown that the receiver has none of the messages that are left.
fn record_none_sent(lane: BacklogId, cx: &mut Cx) {
    messages::change_progress(lane, |progress| progress.maybe_sent = MaybeSent::NONE, cx);
}

/// Makes dead letters of a unit that can never fit, so that the messages behind it can go.
fn give_up_unit(sender: &mut LaneSender, unit: Unit, reason: &str, cx: &mut Cx) -> Step<()> {
    let lane = sender.id();
    while let Some(entry) = cx.storage.entry_from(lane, unit.first)?
        && entry.position <= unit.last
    {
        let message = messages::load_to_move(lane, entry, cx)?;
        outcome::give_up(sender, message, Class::TooLarge, reason, cx);
    }
    Ok(())
}
