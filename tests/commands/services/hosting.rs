//! The service host: failures, order, concurrency, stopping and restarts.

use std::sync::Arc;

use tokio::sync::Semaphore;
use waypost_client::api::{Action, OnError, Select, Source};
use waypost_client::configuration::Retry;
use waypost_client::{
    Call, Endpoint, Message, Outcome, Poison, QueueSettings, ServiceHost, Unavailable,
};
use waypost_testkit::{Cluster, Result};

use super::{Running, Seen, address, hq, last_error, next_in};

#[waypost_client::contract]
trait Jobs {
    async fn work(&self, call: &Call, job: String) -> Outcome;
}

/// Notes each attempt, sends the job to `done`, and then does what the job's name says.
#[derive(Clone)]
struct Worker {
    seen: Seen,
    gate: Arc<Semaphore>,
}

impl Worker {
    async fn start(cluster: &Cluster, endpoint: impl Into<Endpoint>) -> Result<(Self, Running)> {
        cluster.create_queue("hq", "done").await?;
        let worker = Self { seen: Seen::default(), gate: Arc::new(Semaphore::new(0)) };
        let client = cluster.client("hq").await?;
        Ok((worker.clone(), Running::start(&client, endpoint, JobsDispatcher(worker)).await))
    }
}

impl Jobs for Worker {
    async fn work(&self, call: &Call, job: String) -> Outcome {
        self.seen.note(format!("{job} {}", call.attempt()));
        call.send(&address("done").into(), Message::new(job.clone()));
        match job.as_str() {
            "fail" => Err(anyhow::anyhow!("out of ink").context("cannot print"))?,
            "fail twice" if call.attempt() <= 2 => Err("not yet")?,
            "panic" => panic!("jammed"),
            "hopeless" => Err(Poison("no such printer".into()))?,
            "print" if self.gate.available_permits() == 0 => {
                Err(anyhow::Error::new(Unavailable("it is off".into())).context("no printer"))?
            }
            "wait" => self.gate.acquire().await?.forget(),
            _ => {}
        }
        Ok(())
    }
}

fn jobs(retries: u32, cycles: u32) -> Endpoint {
    let retry = Retry { retries: Some(retries), cycles: Some(cycles), ..Retry::default() };
    Endpoint { retry, ..address("jobs").into() }
}

async fn send(cluster: &Cluster, from: &str, jobs: &[&str]) -> Result {
    let service =
        JobsClient::new(cluster.client(from).await?, address("net.msmq://hq/private/jobs"));
    for job in jobs {
        service.work((*job).into()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_receipt_or_a_dead_letter_is_not_run_as_a_call() -> Result {
    let (cluster, client) = hq().await?;
    let (worker, _host) = Worker::start(&cluster, jobs(0, 0)).await?;
    cluster.create_queue("hq", "unserved").await?;
    let unserved = JobsClient::new(client.clone(), address("unserved"));
    let unserved = unserved.with(|call| {
        call.dead_letter_queue = "jobs".parse().ok();
        (call.admin_queue, call.receipts.not_received) = (Some(address("jobs")), true);
    });
    unserved.work("smuggled".into()).await?;
    let source = Source::Queue(address("unserved"));
    client.transfer(source, Select::All, Action::DeadLetter).await?;

    let refused = [next_in(&client, "jobs;poison").await?, next_in(&client, "jobs;poison").await?];
    for cause in ["is a receipt", "is a dead letter"] {
        assert!(refused.iter().any(|it| last_error(it).contains(cause)), "{refused:?}");
    }
    assert!(worker.seen.now().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_host_of_dead_letters_runs_them() -> Result {
    let (cluster, client) = hq().await?;
    for queue in ["unserved", "undelivered", "done"] {
        cluster.create_queue("hq", queue).await?;
    }
    let unserved = JobsClient::new(client.clone(), address("unserved"));
    let unserved = unserved.with(|call| call.dead_letter_queue = "undelivered".parse().ok());
    unserved.work("returned".into()).await?;
    client.transfer(Source::Queue(address("unserved")), Select::All, Action::DeadLetter).await?;

    let worker = Worker { seen: Seen::default(), gate: Arc::new(Semaphore::new(0)) };
    let host = ServiceHost::new(client.clone())
        .serve_dead_letters(address("undelivered"), JobsDispatcher(worker.clone()));
    host.run_until(async { drop(next_in(&client, "done").await) }).await?;
    assert_eq!(worker.seen.now(), ["returned 1"]);
    Ok(())
}

#[tokio::test]
async fn an_unavailable_among_an_errors_sources_pauses_the_endpoint_and_charges_nothing() -> Result
{
    let (cluster, client) = hq().await?;
    let (worker, _host) = Worker::start(&cluster, jobs(0, 0)).await?;
    send(&cluster, "hq", &["print"]).await?;
    assert_eq!(worker.seen.at_least(2).await[..2], ["print 1"; 2]);
    assert_eq!(client.outages().await?[0].reason.as_deref(), Some("no printer: it is off"));
    assert_eq!(client.queue("done".parse()?).await?.messages, 0);
    worker.gate.add_permits(1);
    assert_eq!(next_in(&client, "done").await?.message.body, "print");
    assert_eq!(client.outages().await?, []);
    Ok(())
}

#[tokio::test]
async fn errors_and_panics_follow_the_retry_policy_and_send_nothing() -> Result {
    let (cluster, client) = hq().await?;
    let (worker, _host) = Worker::start(&cluster, jobs(1, 0)).await?;
    send(&cluster, "hq", &["fail", "panic", "hopeless", "good"]).await?;
    assert_eq!(next_in(&client, "done").await?.message.body, "good");
    assert_eq!(
        worker.seen.now(),
        ["fail 1", "fail 2", "panic 1", "panic 2", "hopeless 1", "good 1"]
    );
    for reason in ["cannot print: out of ink", "the handler panicked: jammed", "no such printer"] {
        assert_eq!(last_error(&next_in(&client, "jobs;poison").await?), reason);
    }
    Ok(())
}

#[tokio::test]
async fn a_resting_call_holds_back_its_sender_and_no_other() -> Result {
    let cluster = Cluster::start(["hq", "shop"]).await?;
    let (worker, _host) = Worker::start(&cluster, jobs(1, 1)).await?;
    send(&cluster, "hq", &["fail twice", "behind"]).await?;
    cluster.wait_for_messages("hq", "jobs;retry", 1).await?;
    send(&cluster, "shop", &["other"]).await?;
    cluster.wait_for_messages("hq", "done", 1).await?;
    cluster.client("hq").await?.release_queue("jobs".parse()?).await?;
    assert_eq!(
        worker.seen.at_least(5).await,
        ["fail twice 1", "fail twice 2", "other 1", "fail twice 3", "behind 1"]
    );
    Ok(())
}

#[tokio::test]
async fn senders_are_served_side_by_side_and_each_in_order() -> Result {
    let cluster = Cluster::start(["hq", "shop"]).await?;
    let (worker, _host) = Worker::start(&cluster, address("jobs")).await?;
    send(&cluster, "hq", &["wait", "behind"]).await?;
    worker.seen.at_least(1).await;
    send(&cluster, "shop", &["other"]).await?;
    assert_eq!(worker.seen.at_least(2).await, ["wait 1", "other 1"]);
    worker.gate.add_permits(1);
    assert_eq!(worker.seen.at_least(3).await[2], "behind 1");
    Ok(())
}

#[tokio::test]
async fn an_unordered_endpoint_runs_up_to_its_concurrency_and_a_stop_lets_those_finish() -> Result {
    let (cluster, client) = hq().await?;
    let endpoint = Endpoint::from(address("jobs")).unordered().with_concurrency(3);
    let (worker, host) = Worker::start(&cluster, endpoint).await?;
    send(&cluster, "hq", &["wait"; 8]).await?;
    worker.seen.at_least(3).await;
    host.stop.cancel();
    // A round trip, by which the host has seen the stop.
    client.status().await?;
    assert!(!host.task.is_finished());
    worker.gate.add_permits(8);
    host.stop().await;

    assert_eq!(worker.seen.now().len(), 3);
    assert_eq!(client.queue("done".parse()?).await?.messages, 3);
    assert_eq!(client.queue("jobs".parse()?).await?.ready, 5);
    assert_eq!(next_in(&client, "jobs").await?.attempts, 1);
    Ok(())
}

#[tokio::test]
async fn a_crash_of_the_node_under_a_handler_is_ridden_out_and_its_send_is_stored_once() -> Result {
    let (cluster, client) = hq().await?;
    let (worker, _host) = Worker::start(&cluster, address("jobs")).await?;
    send(&cluster, "hq", &["wait", "behind"]).await?;
    worker.seen.at_least(1).await;
    cluster.crash("hq").await?;
    cluster.restart("hq").await?;
    worker.gate.add_permits(2);
    send(&cluster, "hq", &["after"]).await?;
    for job in ["wait", "behind", "after"] {
        assert_eq!(next_in(&client, "done").await?.message.body, job);
    }
    Ok(())
}

#[tokio::test]
async fn a_host_sets_what_its_endpoint_states_and_keeps_the_queues_other_settings() -> Result {
    let (cluster, client) = hq().await?;
    let before = QueueSettings { on_error: OnError::Reject, ..QueueSettings::default() };
    client.create_queue("jobs".parse()?, before.clone()).await?;
    client.alias("old-server".parse()?, Some("hq".parse()?)).await?;
    let endpoint = Endpoint {
        address: address("net.msmq://old-server/private/jobs"),
        max_message_bytes: Some(20),
        wcf_defaults: true,
        ..jobs(9, 0)
    };
    let _running = Worker::start(&cluster, endpoint).await?;
    let settings = client.queue("jobs".parse()?).await?.settings;
    assert_eq!(settings, QueueSettings { retries: 9, retry_cycles: 0, ..before });

    send(&cluster, "hq", &["longer than the endpoint allows"]).await?;
    assert!(last_error(&next_in(&client, "jobs;poison").await?).contains("takes 20"));
    Ok(())
}

#[tokio::test]
async fn a_poison_handler_sets_aside_what_it_cannot_read_either() -> Result {
    let (cluster, client) = hq().await?;
    let (worker, _host) = Worker::start(&cluster, address("jobs")).await?;
    let _handler = Running::start(&client, address("jobs;poison"), JobsDispatcher(worker)).await;
    client.send(&address("jobs").into(), Message::new("no call")).await?;
    assert!(last_error(&next_in(&client, "jobs;unreadable").await?).contains("unknown operation"));
    Ok(())
}

#[tokio::test]
async fn two_endpoints_on_one_queue_and_two_operations_of_one_name_are_refused() -> Result {
    #[waypost_client::contract]
    trait Twins {
        async fn set_up(&self) {}
        async fn setup(&self) {}
    }
    impl Twins for () {}

    let (_cluster, client) = hq().await?;
    let host = || ServiceHost::new(client.clone()).serve(address("jobs"), TwinsDispatcher(()));
    let twice = host().serve(address("net.msmq://hq/private/JOBS"), TwinsDispatcher(()));
    for (host, cause) in [(twice, "two endpoints"), (host(), "one name in a call")] {
        let error = host.run_until(std::future::pending()).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    Ok(())
}
