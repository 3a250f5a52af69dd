//! Consumers that pause, because something that they need is down.

use waypost_api::{
    Caller, Command, DetachedOutage, ErrorCode, OutageReport, OutageView, Period, ProblemView,
    QueueSettings, Reply, Rights, TokenHash, Verdict, limits,
};
use waypost_sim::{Client, Node, World, address, bodies};

use super::with_queue;

const REASON: &str = "cannot log in with the password swordfish";

fn report(id: u64, queue: Option<&str>, reason: &str) -> OutageReport {
    OutageReport { id, queue: queue.map(address), reason: reason.into(), detached: None }
}

fn detached(lease: Period) -> Command {
    let detached = Some(DetachedOutage { program: "billing".into(), lease });
    Command::ReportOutage(OutageReport { detached, ..report(1, Some("orders"), REASON) })
}

fn problems(world: &mut World, node: Node) -> Vec<ProblemView> {
    let Reply::StatusReport(status) = world.call(node, Command::StatusReport) else { panic!() };
    status.1.problem_details
}

fn outages(world: &mut World, client: Client) -> Vec<OutageView> {
    let Ok(Reply::Outages(outages)) = world.call_on(client, Command::ListOutages) else { panic!() };
    outages
}

fn with_token(world: &mut World, node: Node, name: &str, rights: Rights) -> Client {
    let hash = TokenHash([name.as_bytes()[0]; 32]);
    world.call(node, Command::CreateToken { name: name.into(), hash, rights });
    world.connect_as(node, Caller::Token(hash))
}

#[test]
fn a_database_that_is_down_for_an_hour_charges_no_order_and_shows_in_the_status() {
    let settings = QueueSettings { retries: 0, retry_cycles: 0, ..QueueSettings::default() };
    let (mut world, ship, shore) = with_queue(settings);
    world.send_all(ship, "orders@shore", &["A".into(), "B".into()]);
    world.run_until_delivered();
    for _ in 0..60 {
        let held = world.take(shore, "orders").unwrap();
        world.settle(shore, &held, Verdict::Release);
        world.call(shore, Command::ReportOutage(report(1, Some("orders@shore"), "no database")));
        world.run_for(Period::seconds(60));
    }
    let [problem] = &problems(&mut world, shore)[..] else { panic!("not one problem") };
    assert_eq!((problem.kind.as_str(), &problem.host), ("unavailable", &None));
    assert_eq!(problem.queue, "orders".parse().ok());
    assert!(problem.text.contains("has paused reading orders for 1h"), "{}", problem.text);
    assert!(problem.text.ends_with("is down: no database"), "{}", problem.text);

    world.call(shore, Command::EndOutage { id: 1, detached: false });
    assert_eq!(problems(&mut world, shore), []);
    let orders = world.receive_all(shore, "orders");
    assert_eq!(bodies(&orders), ["A", "B"]);
    assert!(orders.iter().all(|order| order.attempts == 1), "{orders:?}");
}

#[test]
fn an_outage_ends_with_its_connection_and_no_other_can_end_it() {
    let (mut world, _, shore) = with_queue(QueueSettings::default());
    let bridge = world.connect(shore);
    world.call_on(bridge, Command::ReportOutage(report(1, None, REASON))).unwrap();
    for detached in [false, true] {
        world.call(shore, Command::EndOutage { id: 1, detached });
    }
    assert_eq!(problems(&mut world, shore).len(), 1);
    world.disconnect(bridge);
    world.run_until("it is gone", |world| problems(world, shore).is_empty());
}

#[test]
fn a_detached_outage_outlasts_its_connection_until_its_lease_ends() {
    let (mut world, _, shore) = with_queue(QueueSettings::default());
    for _ in 0..3 {
        let request = world.connect(shore);
        world.call_on(request, detached(Period::seconds(30))).unwrap();
        world.disconnect(request);
        world.run_for(Period::seconds(20));
    }
    let text = problems(&mut world, shore).remove(0).text;
    assert!(text.starts_with("\"billing\" has paused reading orders for 1m"), "{text}");
    world.run_for(Period::seconds(11));
    assert_eq!(problems(&mut world, shore), []);
    assert_eq!(world.try_call(shore, detached(Period::MAX)).unwrap_err().code, ErrorCode::Invalid);
}

#[test]
fn only_those_who_may_receive_report_an_outage_or_read_its_reason() {
    let (mut world, _, shore) = with_queue(QueueSettings::default());
    let monitor = with_token(&mut world, shore, "monitor", Rights::default());
    let receives = Rights { receive: true, ..Rights::default() };
    let receiver = with_token(&mut world, shore, "receiver", receives.clone());
    let elsewhere = Rights { queues: Some(["prices".parse().unwrap()].into()), ..receives };
    let stranger = with_token(&mut world, shore, "stranger", elsewhere);
    for client in [monitor, stranger] {
        let refusal = world.call_on(client, detached(Period::seconds(30))).unwrap_err();
        assert_eq!(refusal.code, ErrorCode::Forbidden);
    }
    world.call_on(receiver, detached(Period::seconds(30))).unwrap();
    world.call_on(stranger, Command::EndOutage { id: 1, detached: true }).unwrap();

    assert_eq!(outages(&mut world, receiver)[0].reason.as_deref(), Some(REASON));
    assert_eq!(outages(&mut world, monitor)[0].reason, None);
    assert_eq!(outages(&mut world, stranger), []);
    let status = format!("{:?}", world.call_on(monitor, Command::StatusReport));
    assert!(status.contains("has paused") && !status.contains("swordfish"), "{status}");
}

#[test]
fn reasons_are_bounded_in_size_and_number_and_stay_on_one_line() {
    let (mut world, _, shore) = with_queue(QueueSettings::default());
    let reason = format!("a\n\u{1b}[2J{}", "€".repeat(1000));
    let reported = |id| Command::ReportOutage(report(id, Some("orders"), &reason));
    for id in 0..limits::OUTAGES as u64 {
        world.call(shore, reported(id));
    }
    assert_eq!(world.try_call(shore, reported(u64::MAX)).unwrap_err().code, ErrorCode::Busy);
    world.call(shore, reported(0));
    let text = problems(&mut world, shore).remove(0).text;
    assert!(text.contains(r"down: a\n\u{1b}[2J€"), "{text}");
    assert_eq!(text.matches('€').count(), (limits::OUTAGE_BYTES - 6) / 3);
}
