//! Progress of long work. It shows on standard error, only at a terminal, and is cleared at the end.

use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

const REDRAW: Duration = Duration::from_millis(120);

/// Gives each bar a line of its own, since a large body's bar shows beside a count of messages.
static SHOWN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Counts messages, towards `total` if that is known.
pub(crate) fn counter(verb: &'static str, total: Option<u64>) -> ProgressBar {
    let template = match total {
        Some(_) => "{msg} {wide_bar} {human_pos} of {human_len}, {eta} left",
        None => "{spinner} {msg} {human_pos} in {elapsed}",
    };
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
    start(bar.with_message(verb), template)
}

/// Counts the bytes of a large body, towards `total` if that is known.
pub(crate) fn bytes(verb: &'static str, total: Option<u64>) -> ProgressBar {
    let template = match total {
        Some(_) => "{msg} {wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left",
        None => "{spinner} {msg} {bytes}, {bytes_per_sec}",
    };
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
    start(bar.with_message(verb), template)
}

/// Clears a bar that has shown below another, which would otherwise keep its place.
pub(crate) fn remove(bar: &ProgressBar) {
    bar.finish_and_clear();
    SHOWN.remove(bar);
}

/// Hides all bars while `print` writes to standard error.
pub(crate) fn suspend(print: impl FnOnce()) {
    SHOWN.suspend(print);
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
    let bar = SHOWN.add(bar.with_style(style).with_finish(ProgressFinish::AndClear));
    if !bar.is_hidden() {
        bar.enable_steady_tick(REDRAW);
    }
    bar
}
