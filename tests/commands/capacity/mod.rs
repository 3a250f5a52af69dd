//! Large backlogs and many machines. Most of these tests are slow, and run only when asked for.

mod crowds;
mod kept;
mod large_bodies;
mod scale;
mod thousands;
