//! Each test runs in virtual time with fixed seeds, so its figures are the same on every machine.
//! A share counts QUIC's payload, and so cannot exceed 0.96 less the loss rate.

mod bottleneck;
mod simulation;

use std::time::Duration;

use self::bottleneck::Shape;
use self::simulation::Algorithm::{Cubic, Ours};
use self::simulation::{Outcome, Simulation};

/// One flow, once it has had time to start.
fn settled(shape: Shape) -> Outcome {
    let mut simulation = Simulation::new(shape, Ours);
    simulation.run(10);
    simulation.run(20)
}

#[test]
fn fills_lossy_links_without_waste() {
    for shape in [
        Shape::new(600, 1.0, 5_000),
        Shape::new(80, 2.0, 5_000),
        Shape::new(200, 5.0, 1_000),
        Shape::new(600, 0.0, 128),
        Shape::new(1000, 3.0, 512),
        Shape::new(15, 10.0, 5_000),
        Shape::new(60, 1.0, 5_000).jitter_ms(30).queue_ms(200),
    ] {
        let outcome = settled(shape);
        assert!(outcome.shares[0] > 0.89 - shape.loss, "{shape:?}: {outcome:?}");
        assert!(outcome.cost < 1.10 + shape.loss, "{shape:?}: {outcome:?}");
    }
}

/// Shows that the simulated loss is real, and why the bounds are needed.
#[test]
fn cubic_alone_leaves_a_lossy_link_unused() {
    let outcome = Simulation::new(Shape::new(600, 1.0, 5_000), Cubic).run(30);
    assert!(outcome.shares[0] < 0.25, "{outcome:?}");
}

#[test]
fn fills_a_fast_clean_link_at_once() {
    let outcome = Simulation::new(Shape::new(1, 0.0, 300_000).queue_ms(5), Ours).run(1);
    assert!(outcome.shares[0] > 0.93, "{outcome:?}");
}

#[test]
fn learns_a_loss_rate_far_above_its_first_guess() {
    let outcome = settled(Shape::new(300, 15.0, 2_000));
    assert!(outcome.shares[0] > 0.6, "{outcome:?}");
}

#[test]
fn keeps_a_deep_queue_short() {
    let outcome = settled(Shape::new(30, 0.0, 5_000).queue_ms(2_000));
    assert!(outcome.shares[0] > 0.9, "{outcome:?}");
    assert!(outcome.round_trip < Duration::from_millis(100), "{outcome:?}");
}

#[test]
fn slows_down_for_a_policer() {
    for shape in [Shape::new(80, 0.0, 5_000), Shape::new(80, 1.0, 2_000).queue_ms(2_000)] {
        let outcome = settled(shape.policed());
        assert!(outcome.shares[0] > 0.9 && outcome.cost < 1.2, "{shape:?}: {outcome:?}");
    }
}

#[test]
fn follows_a_change_of_path_within_seconds() {
    let (slow, fast) = (Shape::new(80, 1.0, 1_000), Shape::new(80, 1.0, 8_000));
    let (near, far) = (Shape::new(40, 1.0, 3_000), Shape::new(600, 1.0, 3_000));
    for (before, after, seconds) in [
        (slow, fast, 2),
        (fast, slow, 2),
        (fast, slow.queue_ms(3_000), 6),
        (fast, slow.policed(), 2),
        (slow.policed(), fast, 5),
        (near, far, 8),
        (far, near, 2),
        (Shape::new(80, 0.0, 3_000), Shape::new(80, 8.0, 3_000), 2),
    ] {
        let mut simulation = Simulation::new(before, Ours);
        simulation.run(11);
        simulation.shape = after;
        simulation.run(seconds);
        let outcome = simulation.run(5);
        let is_good = outcome.shares[0] > 0.8 && outcome.cost < 1.25;
        assert!(is_good, "from {before:?} to {after:?}: {outcome:?}");
    }
}

#[test]
fn recovers_from_an_outage() {
    let shape = Shape::new(80, 2.0, 5_000);
    let mut simulation = Simulation::new(shape, Ours);
    simulation.run(5);
    simulation.shape.loss = 1.0;
    simulation.run(3);
    simulation.shape = shape;
    simulation.run(5);
    let outcome = simulation.run(5);
    assert!(outcome.shares[0] > 0.85, "{outcome:?}");
}

#[test]
fn shares_a_clean_link_with_cubic_whichever_starts_first() {
    for shape in [Shape::new(20, 0.0, 5_000), Shape::new(100, 0.0, 5_000)] {
        for (first, second) in [(Ours, Cubic), (Cubic, Ours)] {
            let mut simulation = Simulation::new(shape, first);
            simulation.run(5);
            simulation.add_flow(second);
            let outcome = simulation.run(40);
            let place = usize::from(matches!(second, Cubic));
            let (cubic, ours) = (outcome.shares[place], outcome.shares[1 - place]);
            assert!(cubic > 1.0 / 3.0 && ours > 0.25, "{shape:?}: {outcome:?}");
        }
    }
}

#[test]
fn many_flows_do_not_take_their_own_overflow_for_random_loss() {
    let mut simulation = Simulation::new(Shape::new(80, 0.0, 8_000), Ours);
    for _ in 1..8 {
        simulation.run(1);
        simulation.add_flow(Ours);
    }
    simulation.run(20);
    let outcome = simulation.run(15);
    assert!(outcome.cost < 1.2, "{outcome:?}");
    assert!(outcome.shares.iter().all(|share| *share > 0.03), "{outcome:?}");
}
