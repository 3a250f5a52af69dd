//! What goes into the engine and what comes out. The node and the simulator carry these.

mod capabilities;
mod config;
mod enrolment;
mod ids;
mod input;
mod output;
mod peers;

pub use capabilities::*;
pub use config::*;
pub use enrolment::*;
pub use ids::*;
pub use input::*;
pub use output::*;
pub use peers::*;
pub use waypost_storage::Now;
