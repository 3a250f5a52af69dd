//! Faults and features as stories, on the simulator. `WAYPOST_SEED` gives them other timings.
