//! What is stored survives crashes, full volumes, power cuts, a restore, and a lost disk.

mod backups;
mod crashes;
mod kept;
mod lost_hub;
mod volumes;
