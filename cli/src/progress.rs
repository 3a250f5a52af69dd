//! Progress of long work. It shows on standard error, only at a terminal, and is cleared at the end.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const REDRAW: Duration = Duration::from_millis(120);

/// Counts messages, towards `total` if that is known.
pub(crate) fn counter(verb: &'static str, total: Option<u64>) -> ProgressBar {
    let template = match total {
        Some(_) => "{msg} {wide_bar} {human_pos} of {human_len}, {eta} left",
        None => "{spinner} {msg} {human_pos} in {elapsed}",
    };
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
    start(bar.with_message(verb), template)
}

/// Shows a spinner for as long as `work` takes.
pub(crate) async fn during<T>(verb: &'static str, work: impl Future<Output = T>) -> T {
    let _spinner = spinner(verb);
    work.await
}

/// It turns until it is dropped.
pub(crate) fn spinner(verb: &'static str) -> ProgressBar {
    start(ProgressBar::no_length().with_message(verb), "{spinner} {msg} {elapsed}")
}

fn start(bar: ProgressBar, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates above are valid");
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(REDRAW);
    }
    bar
}
